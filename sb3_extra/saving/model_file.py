"""
A model's file: SB3's zip, with a stamp among its attributes and up to two more members.

``vec_normalize.json`` holds the statistics of the ``VecNormalize`` wrappers that the model was trained under.
``needs_sb3_extra.pth`` marks a policy that plain SB3 would play wrongly. SB3 takes every ``.pth`` member for the
weights of an attribute with that name, so it fails on this one, and names it in its error.
"""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch as th

from sb3_extra.saving import migrations
from sb3_extra.saving.files import PathOrFile, damage_named, reader, safe_writer, whole_archive

_STAMP = "_sb3_extra_format"
_ATTRIBUTES = "data"
_VEC_NORMALIZE = "vec_normalize.json"
_NEEDS_SB3_EXTRA = "needs_sb3_extra.pth"


def stamp(algorithm: str, policy_settings: dict[str, str], critic_heads: Iterable[str]) -> dict[str, Any]:
    """
    Return the attribute by which a file is known as ours.

    :param policy_settings: The settings that decide how the policy acts, but are not among its weights.
    :param critic_heads: The names of the policy's modules that only this algorithm's critic can use.
    """
    facts = {"policy_settings": policy_settings, "critic_heads": list(critic_heads)}
    return {_STAMP: {"algorithm": algorithm, "version": migrations.MODEL_VERSION, **facts}}


def write_model(target: PathOrFile, content: io.BytesIO, vec_normalize: list[Any], needs_sb3_extra: bool) -> None:
    """Write the zip that SB3's ``save`` has made as ``content``, with our own members."""
    with zipfile.ZipFile(content, "a") as archive:
        if vec_normalize:
            archive.writestr(_VEC_NORMALIZE, json.dumps(vec_normalize))
        if needs_sb3_extra:
            with archive.open(_NEEDS_SB3_EXTRA, "w") as member:
                th.save({}, member)
    with safe_writer(target, "zip") as file:
        file.write(content.getbuffer())


@dataclass
class ModelFile:
    """
    A whole file, ours or SB3's, migrated to today's format. Nothing in it has been unpickled.

    :param name: The file's name, for messages.
    :param algorithm: Which of our algorithms saved it, or None.
    :param attributes: The model's attributes, as JSON.
    :param members: The members for SB3 to read, other than the attributes.
    :param vec_normalize: The statistics of each ``VecNormalize`` that the model was trained under.
    :param policy_settings: As in ``stamp``. One that an earlier format does not tell is left out.
    :param critic_heads: As in ``stamp``.
    """

    name: str
    algorithm: str | None
    attributes: dict[str, Any]
    members: dict[str, bytes]
    vec_normalize: list[Any]
    policy_settings: dict[str, str]
    critic_heads: list[str]

    @classmethod
    def read(cls, source: PathOrFile) -> "ModelFile":
        with reader(source, "zip") as file:
            name = str(getattr(file, "name", "the given file"))
            with damage_named(name, "a saved model"), whole_archive(file) as archive:
                members = {member: archive.read(member) for member in archive.namelist()}
                if not any(member.endswith(".pth") for member in members):
                    raise ValueError("it holds no weights")
                attributes = json.loads(members.pop(_ATTRIBUTES, "{}"))
        members.pop(_NEEDS_SB3_EXTRA, None)
        vec_normalize = json.loads(members.pop(_VEC_NORMALIZE, "[]"))
        found = migrations.upgrade_model(name, attributes.pop(_STAMP, None), attributes, members)
        facts = found["policy_settings"], found["critic_heads"]
        return cls(name, found["algorithm"], attributes, members, vec_normalize, *facts)

    def for_sb3(self) -> io.BytesIO:
        """Return the file as SB3's ``load`` takes it."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(_ATTRIBUTES, json.dumps(self.attributes))
            for name, member in self.members.items():
                archive.writestr(name, member)
        return content

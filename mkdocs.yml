site_name: sb3_extra
strict: true
use_directory_urls: false # so that the built pages open from disk
hooks: [docs/_site.py]
exclude_docs: |
  _site.py
  __pycache__/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme: {name: readthedocs, highlightjs: false}
extra_css: [site.css]
markdown_extensions: [{toc: {permalink: true}}, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            # The constructors' arguments are described in the classes' docstrings.
            docstring_options: {warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start: index.md
  - How to:
      - Come from SB3: from_sb3.md
      - Train on your own env: runs.md
      - Choose settings without tuning: defaults.md
      - Tune and compare: studies.md
      - Normalise the env's units: normalization.md
      - Use Tuple and Dict actions: actions.md
      - Mask illegal actions: masks.md
      - Give a policy memory: memory.md
      - Use all cores: parallel.md
      - Run many envs: batched.md
      - Export a policy: export.md
      - Extend an algorithm: extending.md
  - Worked projects:
      - Connect Four by self-play: project_self_play.md
      - Your own simulator, to ONNX: project_simulator.md
      - PPO with your own loss: project_research.md
  - Algorithms: [ppo_penalty.md, acer.md, trpo.md, deep_ga.md]
  - Measurements: [results.md, speed.md]
  - Reference: [zoo.md, api.md, architecture.md, CHANGELOG.md, CONTRIBUTING.md]

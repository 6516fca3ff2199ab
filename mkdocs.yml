site_name: sb3-reinforce
site_dir: build/site
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search:
      # By default a term in parentheses or quotes, such as (RLOO), is indexed with them and never found.
      separator: '[\s\-,:;=()\[\]"/]+|\.(?!\d)|&[a-z]+;'
  - mkdocstrings:
      handlers:
        python:
          paths: [., envs]
          options:
            docstring_style: sphinx
            # tests/test_docs.py checks the parameters, also those of a NamedTuple, which griffe can't see.
            docstring_options: {warnings: false}
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            filters: ["!^_"]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
extra_javascript:
  - https://unpkg.com/mathjax@3/es5/tex-svg.js
nav:
  - Overview: index.md
  - getting_started.md
  - How-to guides:
      - guides/own_env.md
      - guides/from_ppo.md
      - guides/final_reward.md
      - guides/vector_envs.md
      - guides/routing.md
      - guides/fine_tuning.md
      - guides/self_play.md
      - guides/callbacks.md
      - guides/custom_policies.md
      - guides/custom_components.md
      - guides/export.md
      - guides/scaling.md
      - guides/troubleshooting.md
  - Explanation:
      - explanation/algorithm.md
      - explanation/defaults.md
      - explanation/chapter.md
      - explanation/results.md
      - explanation/performance.md
  - Reference:
      - reference/parameters.md
      - reference/command_line.md
      - reference/envs.md
      - reference/api.md
  - contributing.md

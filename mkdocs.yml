# `mkdocs serve` shows the docs as a site. docs/mkdocs_hooks.py adds the README, the navigation and the API reference.
site_name: lit_hallu
strict: true
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  mkdocs_hooks.py
  __pycache__/
theme:
  name: material
  font: false  # the pages then fetch nothing from elsewhere
  features: [navigation.sections, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/mkdocs_hooks.py:FencedDoctests]
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

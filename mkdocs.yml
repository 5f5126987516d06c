# Zensical builds the site from this file.
site_name: vsrl_jax
use_directory_urls: false  # so that the pages also open from a folder
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [site.css]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.betterem  # reads the star of Q* as GitHub does
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            docstring_section_style: list
            force_inspection: true  # a component's docstring gains its inherited options on import
            filters:  # the methods that are public
              - ^(init|plan|update|decide|compress|act|observe|on|explain|save|restore|decision|costs|codewords|features)$
              - ^(sample|mean|source|marginals|from_distrax|mix|sparse|dense|expand)$
              - ^(optimal_q|policy_value|rollout|reset|step)$

nav:
  - A first comparison: index.md
  - Explanation: [idea.md, channels.md, study.md, paper.md]
  - Guides: [running.md, reports.md, your-mdp.md, prior-knowledge.md, extending.md]
  - Reference: [components.md, results.md, performance.md, methods.md, api.md, architecture.md]

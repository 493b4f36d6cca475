# `mkdocs build --strict` writes the site to site/, and `mkdocs serve` previews it.
site_name: cloudrudder
site_description: Traces and metrics in; the cheapest settings that meet a latency limit out
use_directory_urls: false

# The site asks no other host for anything. Web fonts and a `repo_url` would.
theme:
  name: material
  font: false
  icon:
    logo: material/ship-wheel
  palette:
    primary: blue grey
    accent: blue
  features:
    - navigation.footer
    - navigation.sections
    - navigation.tabs
extra_css: [site.css]

nav:
  - Home: index.md
  - Operating services:
      - Start:
          - Tutorial: tutorial.md
          - Collecting: collecting.md
          - Fitting with metrics: metrics.md
          - The testbed: testbed.md
      - Plan:
          - Formats: formats.md
          - Reading from Prometheus: prometheus.md
          - Traces and logs: traces.md
          - Right-sizing: rightsize.md
          - Explaining latency: explain.md
          - Checking a release: checking.md
          - Exports: exports.md
          - Exporting autoscalers: autoscalers.md
          - Reports and plots: report.md
          - How it works: method.md
          - Workers, pools, retries and hosts: resources.md
      - Steer:
          - The controller: control.md
          - Targets: targets.md
      - Script:
          - Python: python.md
          - Written models: models.md
          - Extensions in Julia: extending.md
  - Research:
      - Overview: research.md
      - Environments:
          - Gallery: gallery.md
          - Services and cooling: environments.md
          - Scheduling: scheduling.md
          - Networks: networks.md
          - Power: power.md
          - Writing your own: writing-environments.md
      - Methods:
          - Agents: agents.md
          - Your own agent: own-agent.md
          - The benchmark: benchmark.md
          - Features: features.md
          - Learning through the model: learning.md
          - From a fitted model to SciML: sciml.md
          - Server rooms: rooms.md
          - Calibrating a room: calibration.md
      - Studies: studies.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Glossary: glossary.md
      - Installation and Julia: julia.md
      - Measurements: measurements.md
      - Development: development.md
      - Changelog: changelog.md
not_in_nav: /examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [scripts/mkdocs_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [pysrc]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_attribute_values: false
            docstring_section_style: list
            filters: ["!^_"]

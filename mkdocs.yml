site_name: brisknet
site_dir: build/site
use_directory_urls: false  # so that the site also works when it is opened from the disk
exclude_docs: "*.py\n__pycache__/"
hooks: [docs/site_hooks.py]

theme:
  name: material
  font: false  # the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorials:
      - A table: tutorials/table.md
      - Rare cases: tutorials/rare.md
      - Forecasts: tutorials/forecasts.md
      - Images: tutorials/images.md
      - Sound: tutorials/sound.md
      - A microcontroller: tutorials/microcontroller.md
      - From PyTorch and back: tutorials/pytorch.md
  - Guides:
      - Basics: [command-line.md, python.md, scores.md]
      - Tables: [tabular.md, decisions.md, explanations.md, tables.md, mlp.md, cascade.md]
      - Your own networks: [networks.md, pytorch.md]
      - Images, sound and series: [images.md, sequences.md, forecasts.md, lags.md, time.md]
      - Improving a model: [sweeps.md, pruning.md, tuning.md, network.md]
      - Deploying: [export.md, microcontrollers.md]
      - Larger work: [large-data.md, gpu.md, scaling-out.md, server.md]
  - Reference:
      - reference/commands.md
      - reference/python.md
      - http.md
      - files.md
      - image-files.md
      - sequence-files.md
      - limits.md
      - combinations.md
      - reference/support.md
      - platforms.md
      - performance.md
      - model-file.md
      - CHANGELOG.md
  - Background: [fann.md, quicknet.md, papers.md, architecture.md, CONTRIBUTING.md]

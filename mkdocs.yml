site_name: lcdetect
docs_dir: .
site_dir: ../lcdetect-site
strict: true
plugins: [search, same-dir]
exclude_docs: |
  *
  !/README.md
  !/CHANGELOG.md
  !/docs/*
  !/models/*.md
  !/benchmarks/*.md
  !/pets_eval/*.md
  !/pets_eval/results/*
  # the theme and its search
  !/css/*
  !/img/*
  !/js/*
  !/search/*
  !/webfonts/*
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: README.md
  - Tutorials: [docs/tutorial-footage.md, docs/tutorial-objects.md]
  - Manual:
      - docs/detecting.md
      - docs/footage.md
      - docs/hiding.md
      - docs/own-loop.md
      - docs/video.md
      - docs/training.md
      - docs/labels.md
      - docs/evaluation.md
      - docs/crowds.md
      - docs/from-opencv.md
      - docs/files.md
      - docs/library.md
      - docs/api.md
  - Models:
      - docs/models.md
      - models/small-face.md
      - models/close-up.md
      - models/local-context.md
      - models/object-centered.md
      - models/crowd-density.md
      - models/fixed-camera.md
      - models/photo-statistics.md
  - Figures:
      - docs/test-sets.md
      - benchmarks/README.md
      - pets_eval/README.md
      - pets_eval/results/local-context.md
      - pets_eval/results/paper-recipe.md
      - pets_eval/results/crowd-face.md
  - Project: [docs/development.md, CHANGELOG.md]

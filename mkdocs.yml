site_name: bids-msresponse
nav:
  - Tutorial: index.md
  - Scans: scans.md
  - Inputs: inputs.md
  - Your own masks and atlases: resources.md
  - Options: options.md
  - Outputs: outputs.md
  - Columns: columns.md
  - Reading the verdict: verdict.md
  - Method for scans: imaging.md
  - Method for cohorts: statistics.md
  - Pooling, trials and scoring: studies.md
  - Python API: api.md
  - Containers and clusters: clusters.md
  - Accuracy and speed: benchmarks.md
  - Networks, atlas and licences: models.md
  - Architecture: architecture.md

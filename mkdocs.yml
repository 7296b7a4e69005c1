site_name: pymc_sparsevb
theme: readthedocs
nav:
  - Choosing a fitter: index.md
  - Supported models: models.md
  - fit_mfvb: fit_mfvb.md
  - The sampler: sampler.md
  - Checking against MCMC: checking.md
  - SpikeSlabStep: step.md
  - fit_bas: fit_bas.md
  - fit_im: fit_im.md
  - Validity: validity.md
  - Prediction: prediction.md
  - Large problems: large.md
  - Results: results.md
  - API: api.md
  - Simulation study: simulation_study.md
  - Performance: performance.md
  - Architecture: architecture.md
  - Extending: extending.md
  - Contributing: contributing.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false # types are in the signatures
            show_source: false

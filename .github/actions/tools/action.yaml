name: Install tools
description: Puts the programs of the release scripts on PATH, from conda-forge.
runs:
  using: composite
  steps:
    - id: micromamba
      uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
        environment-name: tools
        create-args: --channel conda-forge cosign=3.0 crane=0.21 kubernetes-helm=4
    - shell: bash
      env:
        TOOLS: ${{ steps.micromamba.outputs.environment-path }}
      run: echo "$TOOLS/bin" >>"$GITHUB_PATH"

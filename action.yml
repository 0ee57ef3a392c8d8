name: shapeguard
description: Find silent changes in RETURNN's layers, and the commit that made them.

inputs:
  repo:
    description: A checkout with its full history, whose revisions are compared. By default, RETURNN is cloned.
    default: ""
  rev:
    description: The revision to guard.
    default: HEAD
  base:
    description: The revision to compare with, such as a pull request's base. By default, the goldens.
    default: ""
  arguments:
    description: Further arguments for `shapeguard diff`, such as configs or --values. One on each line.
    default: ""
  install:
    description: Further packages that the configs need, such as torch. One on each line.
    default: ""
  name:
    description: The name of the report's artifact, and part of the cache's key. Each job of a matrix needs its own.
    default: shapeguard-report

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install shapeguard
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        INSTALL: ${{ inputs.install }}
      run: |
        mapfile -t packages < <(grep . <<<"$INSTALL")
        "$PYTHON" -m venv "$RUNNER_TEMP/shapeguard"
        "$RUNNER_TEMP/shapeguard/bin/pip" install --quiet "$GITHUB_ACTION_PATH" "${packages[@]}"
    - uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/shapeguard-cache
        key: ${{ inputs.name }}-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-${{ runner.os }}-
    - name: Guard
      shell: bash
      env:
        SHAPEGUARD_CACHE: ${{ runner.temp }}/shapeguard-cache
        REPO: ${{ inputs.repo }}
        REV: ${{ inputs.rev }}
        BASE: ${{ inputs.base }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        mapfile -t arguments < <(grep . <<<"$ARGUMENTS")
        "$RUNNER_TEMP/shapeguard/bin/python" "$GITHUB_ACTION_PATH/scripts/nightly.py" \
          --report "$RUNNER_TEMP/shapeguard-report" --rev="$REV" ${REPO:+"--repo=$REPO"} ${BASE:+"--base=$BASE"} \
          "${arguments[@]}"
    # A night that finds something fails, and its builds and its report are wanted all the same.
    - if: ${{ !cancelled() }}
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/shapeguard-cache
        key: ${{ inputs.name }}-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/shapeguard-report
        overwrite: true

name: shapeguard
description: Find silent changes in a model's layers, and the commit or release that made them.

inputs:
  repo:
    description: A checkout with its full history, whose revisions are compared, or several, one on each line. By default, RETURNN is cloned.
    default: ""
  rev:
    description: The revision to guard. By default HEAD, or the newest release of a package that has no checkout.
    default: ""
  base:
    description: The revision to compare with. By default, the goldens, or without any the commit that a pull request is merged into.
    default: ""
  arguments:
    description: Further arguments for `shapeguard diff`, such as configs or --values. One on each line.
    default: ""
  install:
    description: Further packages that the configs need, such as torch. One on each line.
    default: ""
  python:
    description: Python 3.11 or newer, for a runner on which actions/setup-python has none to install.
    default: ""
  working-directory:
    description: The folder of the settings, if that is not the top of the repository. Paths in other inputs start there.
    default: .
  name:
    description: The name of the report's artifact, and part of the cache's key. Each job of a matrix needs its own.
    default: shapeguard-report

runs:
  using: composite
  steps:
    - id: python
      if: ${{ !inputs.python }}
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        update-environment: false
    - id: install
      name: Install shapeguard
      shell: bash
      env:
        PYTHON: ${{ inputs.python || steps.python.outputs.python-path }}
        IS_FROM_SETUP: ${{ !inputs.python }}
        INSTALL: ${{ inputs.install }}
      run: |
        # That Python finds its libpython by itself only at the path that it has on GitHub's own runners.
        if [ "$IS_FROM_SETUP" = true ]; then
          export LD_LIBRARY_PATH="$(dirname "$(dirname "$PYTHON")")/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fi
        echo "libraries=${LD_LIBRARY_PATH:-}" >>"$GITHUB_OUTPUT"
        packages=()
        while IFS= read -r line; do [ -z "$line" ] || packages+=("$line"); done <<<"$INSTALL"
        "$PYTHON" -m venv "$RUNNER_TEMP/shapeguard"
        "$RUNNER_TEMP/shapeguard/bin/pip" install --quiet "$GITHUB_ACTION_PATH" "${packages[@]}"
    - uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/shapeguard-cache
        key: ${{ inputs.name }}-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-${{ runner.os }}-
    - name: Guard
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        REPO: ${{ inputs.repo }}
        REV: ${{ inputs.rev }}
        BASE: ${{ inputs.base }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        export SHAPEGUARD_CACHE="$RUNNER_TEMP/shapeguard-cache"
        [ -z "$LIBRARIES" ] || export LD_LIBRARY_PATH="$LIBRARIES"
        # In a container the job's checkout belongs to another user. actions/checkout trusts it for its own step only.
        arguments=()
        while IFS= read -r repo; do
          [ -z "$repo" ] || arguments+=("--repo=$repo")
          if [ -d "$repo" ]; then
            count="${GIT_CONFIG_COUNT:-0}"
            export "GIT_CONFIG_KEY_$count=safe.directory" "GIT_CONFIG_VALUE_$count=$(cd "$repo" && pwd -P)"
            export GIT_CONFIG_COUNT=$((count + 1))
          fi
        done <<<"$REPO"
        while IFS= read -r line; do [ -z "$line" ] || arguments+=("$line"); done <<<"$ARGUMENTS"
        "$RUNNER_TEMP/shapeguard/bin/python" "$GITHUB_ACTION_PATH/scripts/nightly.py" \
          --report "$RUNNER_TEMP/shapeguard-report" --rev="$REV" ${BASE:+"--base=$BASE"} "${arguments[@]}"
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

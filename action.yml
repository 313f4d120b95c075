name: partywall
description: Fails when a PostgreSQL schema, or a pull request's change to it, lets one tenant reach another's rows
inputs:
  source:
    description: A migrations folder, a SQL file or dump, or a project. Defaults to the source in partywall.toml.
    default: ""
  base:
    description: The git revision to compare with. If it is empty, the whole schema is checked.
    default: ${{ github.event.pull_request.base.sha }}
  args:
    description: More flags, split at white space.
    default: ""
  sarif:
    description: Also write SARIF to this file.
    default: ""
runs:
  using: composite
  steps:
    - id: version
      shell: bash
      env:
        # Read in the first step, before another action has run and can be mistaken for this one.
        ACTION_REPOSITORY: ${{ github.action_repository }}
      run: |
        digest=$("$GITHUB_ACTION_PATH/scripts/binary" digest)
        echo "digest=$digest" >>"$GITHUB_OUTPUT"
        echo "repository=$ACTION_REPOSITORY" >>"$GITHUB_OUTPUT"
    - id: cache
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/partywall
        key: partywall-${{ runner.os }}-${{ runner.arch }}-${{ steps.version.outputs.digest }}
    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        ACTION_REPOSITORY: ${{ steps.version.outputs.repository }}
      run: |
        cd "$GITHUB_ACTION_PATH"
        program=$(scripts/binary released) || {
          (($? == 1)) || exit 2
          program=$(scripts/binary built)
        }
        cp "$program" "$RUNNER_TEMP/partywall"
    # Saved now, since a job that finds a leak fails and would save nothing at its end.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/partywall
        key: ${{ steps.cache.outputs.cache-primary-key }}
    - shell: bash
      env:
        PROGRAM: ${{ runner.temp }}/partywall
        SOURCE: ${{ inputs.source }}
        BASE: ${{ inputs.base }}
        ARGS: ${{ inputs.args }}
        SARIF: ${{ inputs.sarif }}
      run: '"$GITHUB_ACTION_PATH/scripts/action"'

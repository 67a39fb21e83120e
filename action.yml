name: qualify
description: Is this commit, in this environment, fit to train? Fails unless the verdict is pass.
inputs:
  plan:
    description: The plan. By default ./qualify.toml, or the built-in plan if there is none.
    default: ""
  stages:
    description: Stages or groups, separated by spaces.
    default: cpu
  python:
    description: The subject's interpreter. By default the plan's; give this if the plan names none.
    default: ""
  strict:
    description: Whether warnings fail.
    default: "false"
  out:
    description: The bundle's folder.
    default: evidence/ci
  sign:
    description: The path of an SSH key to sign the seal with.
    default: ""
  artifact:
    description: The name to upload the bundle under. Empty uploads nothing.
    default: qualify-evidence
outputs:
  verdict:
    description: pass, fail or incomplete; empty if the plan was refused.
    value: ${{ steps.run.outputs.verdict }}
  evidence:
    description: The bundle's folder.
    value: ${{ steps.run.outputs.evidence }}
  id:
    description: The SHA-256 of the bundle's SHA256SUMS.
    value: ${{ steps.run.outputs.id }}
runs:
  using: composite
  steps:
    # qualify gets an interpreter and an environment of its own, so that the subject's stay as they were.
    - id: harness
      uses: actions/setup-python@v5
      with:
        python-version: "3.11"
        update-environment: false
    - id: install
      shell: bash
      env:
        HARNESS: ${{ steps.harness.outputs.python-path }}
      run: |
        "$GITHUB_ACTION_PATH/scripts/harness" "$HARNESS" "$RUNNER_TEMP/qualify"
        "$RUNNER_TEMP/qualify/bin/pip" install --quiet "${GITHUB_ACTION_PATH}[uv]"
    - id: run
      shell: bash
      env:
        PLAN: ${{ inputs.plan }}
        STAGES: ${{ inputs.stages }}
        SUBJECT: ${{ inputs.python }}
        STRICT: ${{ inputs.strict }}
        OUT: ${{ inputs.out }}
        KEY: ${{ inputs.sign }}
      run: |
        options=(--out "$OUT" ${PLAN:+--plan "$PLAN"} ${SUBJECT:+--python "$SUBJECT"} ${KEY:+--sign "$KEY"})
        read -ra stages <<<"$STAGES"
        for stage in "${stages[@]}"; do options+=(--stage "$stage"); done
        [ "$STRICT" != true ] || options+=(--strict)
        status=0
        "$RUNNER_TEMP/qualify/bin/qualify" run "${options[@]}" || status=$?
        if [ "$status" != 2 ] && [ -f "$OUT/SHA256SUMS" ]; then
          verdicts=(pass fail "" incomplete)
          {
            echo "verdict=${verdicts[status]}"
            echo "evidence=$OUT"
            echo "id=$(sha256sum <"$OUT/SHA256SUMS" | cut -d' ' -f1)"
          } >>"$GITHUB_OUTPUT"
        fi
        exit "$status"
    - if: ${{ always() && inputs.artifact != '' && steps.run.outputs.id != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ inputs.out }}

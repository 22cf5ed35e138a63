name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_NO_CACHE_DIR: "1"

jobs:
  smoke:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install tox && tox -e smoke
      - name: Show what moved
        if: ${{ !cancelled() }}
        run: if [ -f .tox/smoke/tmp/check.md ]; then cat .tox/smoke/tmp/check.md >> "$GITHUB_STEP_SUMMARY"; fi

  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install tox && tox

  # A stranger's code runs here, so this job has no secret and no token.
  submissions:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Only maintainers mark results as verified
        if: ${{ !contains(fromJSON('["OWNER", "MEMBER", "COLLABORATOR"]'), github.event.pull_request.author_association) }}
        run: git diff --exit-code "$BASE"...HEAD -- leaderboards/verified.txt
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install ".[torch]"
      - name: The tables follow from the results, and the results from their counts
        run: cleanslide board leaderboards --out leaderboards --check
      - name: Validate each new detector
        run: |
          git diff -z --name-only --diff-filter=A "$BASE"...HEAD -- 'detectors/*/detector.toml' |
            while IFS= read -r -d '' manifest; do
              folder=$(dirname "$manifest")
              if [ -f "$folder/requirements.txt" ]; then pip install -r "$folder/requirements.txt" < /dev/null; fi
              cleanslide validate "./$folder" --runtime process < /dev/null
            done
        shell: bash

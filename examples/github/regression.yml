# Copy to .github/workflows/ in your detector's repository. docs/regression.md says what else it needs.
name: Regression

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # It pins cleanslide, and your detector's libraries.
      - run: pip install -r requirements.txt
      - run: cleanslide run smoke --detector ./my-detector --runtime process --out "$RUNNER_TEMP/new" --no-overlays
      - run: cleanslide check "$RUNNER_TEMP/new" --against baseline --markdown "$GITHUB_STEP_SUMMARY"

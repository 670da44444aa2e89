# Untested: it has passed actionlint, and has not been run.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  package:
    # An older system, so that the binary runs on newer ones too.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: 25
      - name: Check that the tag names this version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: make package
      - run: make test
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: target/package
        run: |
          sha256sum -- *.tar.gz *.deb >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --notes-file ../../CHANGELOG.md ./*.tar.gz ./*.deb SHA256SUMS

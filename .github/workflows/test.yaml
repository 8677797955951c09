name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      # As root, so that the scripts can install packages, and the chaos tests can make networks and disks.
      - name: make test
        run: >-
          sudo --preserve-env env "PATH=$RUNNER_TEMP/bin:$PATH" "RUSTUP_HOME=$HOME/.rustup" HOME=/root
          make test
      - name: Collect the logs of failed tests
        if: failure()
        run: sudo find target -name '*.log' \( -path 'target/black-box/*' -o -path 'target/chaos-smoke/*' \) | sudo tar -czf logs.tar.gz -T -
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: logs.tar.gz
          retention-days: 7

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    defaults:
      run:
        working-directory: deploy
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image and start the group
        run: docker compose up --detach --wait
      - name: Pass a message
        run: |
          docker compose run --rm -T cli topic create orders
          echo hello | docker compose run --rm -T cli produce orders
          docker compose run --rm -T cli consume orders --from start --count 1 | grep hello
      - if: failure()
        run: docker compose logs

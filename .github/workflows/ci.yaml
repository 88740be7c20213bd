name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        part: [lint, test, slow, tools, karpenter, karpenter-next, kubernetes-oldest, kubelets]
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/rig/v1.14/go.mod
          cache-dependency-path: tests/rig/*/go.sum
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: The tag, the crate and the chart agree on the version
        if: github.ref_type == 'tag'
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          grep -qx "version: $version" deploy/helm/nodeclass-keeper/Chart.yaml
          grep -qx "appVersion: $version" deploy/helm/nodeclass-keeper/Chart.yaml
      - run: scripts/fetch-karpenter-crds "$RUNNER_TEMP/karpenter-crds"
      - name: Let a test make a network namespace of its own
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the tests on real kubelets as root, which their namespaces need
        if: matrix.part == 'kubelets'
        run: echo "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER=sudo -E env PATH=$PATH" >>"$GITHUB_ENV"
      - run: .ci/run ${{ matrix.part }}
        env:
          KARPENTER_CRDS: ${{ runner.temp }}/karpenter-crds

  binaries:
    if: github.ref_type == 'tag'
    needs: check
    strategy:
      matrix:
        include:
          # Static, so that they run on systems with an older glibc than the runner's.
          - {runner: ubuntu-24.04, platform: linux-amd64, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, platform: darwin-arm64, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo CC=musl-gcc >>"$GITHUB_ENV"
      - run: cargo build --release --locked --target ${{ matrix.target }}
      - run: |
          cp target/${{ matrix.target }}/release/nodeclass-keeper .
          ./nodeclass-keeper --version
          tar -czf "nodeclass-keeper-$GITHUB_REF_NAME-${{ matrix.platform }}.tar.gz" nodeclass-keeper LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: "*.tar.gz"

  images:
    if: github.ref_type == 'tag'
    needs: check
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - env:
          TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-${{ matrix.arch }}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build --tag "$image" .
          docker push "$image"

  release:
    needs: [binaries, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Publish the image and the chart
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image:$version" "$image:$version"-{amd64,arm64}

          runbook=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbook.md
          sed -i -e '/No image is published/d' -e "s|repository: .*|repository: $image|" \
            -e "s|runbookUrl: .*|runbookUrl: $runbook|" deploy/helm/nodeclass-keeper/values.yaml
          helm package deploy/helm/nodeclass-keeper --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/nodeclass-keeper-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Publish the binaries
        working-directory: dist
        run: |
          sha256sum ./*gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*

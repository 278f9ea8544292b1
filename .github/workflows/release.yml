# Builds the wheel and the plain binary. A version's tag also gets a draft release that holds them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5

      # Both are built in the manylinux image, so they need no newer glibc than ONNX Runtime does.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2_28"
          rust-toolchain: "1.95.0"
          before-script-linux: cargo build --release --locked --target ${{ matrix.arch }}-unknown-linux-gnu
          args: --release --out built

      - name: Pack the binary with its licences
        run: |
          mkdir dist
          cp built/*.whl dist/
          tar -czf "dist/voxlet-$ARCH-linux.tar.gz" LICENSE NOTICES \
            -C "target/$ARCH-unknown-linux-gnu/release" voxlet

      - name: Transcribe with each
        run: |
          python3 -m venv env
          env/bin/pip install "$(echo dist/*.whl)[cpu]"
          env/bin/python -c "import voxlet; assert voxlet.Engine('whisper-base').transcribe('tests/data/sample.flac').text"
          tar -xzf dist/*.tar.gz voxlet
          ./voxlet transcribe tests/data/sample.flac

      - uses: actions/upload-artifact@v4
        with:
          name: voxlet-${{ matrix.arch }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}

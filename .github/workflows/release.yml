# A tag such as v0.1.0 publishes the binaries, packages, image and manifests of that version.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    # Its glibc is the oldest that dist/muster then runs on.
    runs-on: ubuntu-22.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install the tools
        run: |
          sudo apt-get update
          sudo apt-get install --yes crossbuild-essential-arm64 qemu-user-static skopeo
          rustup update stable
      - run: make test
      - run: make dist image
      - name: Publish
        run: |
          version=${GITHUB_REF_NAME#v} image=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "$GH_TOKEN" | skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          skopeo copy --all oci-archive:dist/muster-image.tar "docker://$image:$version"
          helm package packaging/chart --destination dist
          packaging/render.sh plain --set "image.repository=$image" >dist/muster.yaml
          (cd dist && sha256sum muster* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*

# Builds the release archives into dist/: goreleaser release --snapshot --clean
version: 2
project_name: gcview

before:
  hooks:
    - mkdir -p build/completions build/man
    - go build -buildvcs=true -o build/gcview .
    - sh -c 'build/gcview completion bash > build/completions/gcview.bash'
    - sh -c 'build/gcview completion zsh > build/completions/_gcview'
    - sh -c 'build/gcview completion fish > build/completions/gcview.fish'
    - sh -c 'build/gcview completion powershell > build/completions/gcview.ps1'
    - sh -c 'build/gcview man > build/man/gcview.1'

builds:
  - env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true] # --version reads the stamp
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - docs
      - src: build/completions/*
        dst: completions
      - src: build/man/*
        dst: man

# Nothing is published.
release:
  disable: true
changelog:
  disable: true

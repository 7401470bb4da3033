version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
    # Imports point down only. Tests may reach up to drive a layer from above.
    depguard:
      rules:
        mempool:
          files: ["**/mempool/**", "**/internal/verbs/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/internal/transport, desc: a higher layer}
        transport:
          files: ["**/mempool/**", "**/internal/verbs/**", "**/internal/transport/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/internal/wire, desc: transports know nothing of frames}
            - {pkg: github.com/goxio/goxio/internal/core, desc: transports know nothing of sessions}
            - {pkg: github.com/goxio/goxio/nexus, desc: a higher layer}
        nexus:
          files: ["**/mempool/**", "**/internal/verbs/**", "**/internal/transport/**", "**/nexus/**", "**/internal/engine/**", "**/internal/admission/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/session, desc: a higher layer}
        engine:
          files: ["**/internal/engine/**", "**/internal/admission/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/nexus, desc: the engine serves any protocol}
            - {pkg: github.com/goxio/goxio/internal/driver, desc: the engine knows only a core.Host}
            - {pkg: github.com/goxio/goxio/xio, desc: a higher layer}
            - {pkg: github.com/goxio/goxio/messenger, desc: a higher layer}
        session:
          files: ["**/mempool/**", "**/internal/verbs/**", "**/internal/transport/**", "**/internal/driver/**", "**/nexus/**", "**/session/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/xio, desc: a higher layer}
            - {pkg: github.com/goxio/goxio/messenger, desc: a higher layer}
        xio:
          files: ["**/xio/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/messenger, desc: a higher layer}
        pure:
          files: ["**/nexus/**", "**/session/**", "**/internal/engine/**", "**/internal/admission/**", "!$test"]
          deny:
            - {pkg: os, desc: protocol logic does no I/O}
            - {pkg: net$, desc: protocol logic does no I/O}
            - {pkg: math/rand, desc: randomness comes from the host}
            - {pkg: crypto/rand, desc: randomness comes from the host}
        product:
          files: ["!**/test/**", "!**/bench/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/test, desc: the product never imports its tests}
        users:
          files: ["**/cmd/xio-bench/**", "**/examples/**", "!$test"]
          deny:
            - {pkg: github.com/goxio/goxio/internal, desc: the public API alone}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

site_name: fpgaplugin
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Start:
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Glossary: glossary.md
      - What has been tested: tested.md
  - Install:
      - On Kubernetes: install.md
      - With DRA: dra.md
      - On Nomad: nomad.md
      - On a plain host: host.md
      - With Slurm: slurm.md
      - Replacing Intel's plugin: migration-intel.md
      - Replacing Xilinx's plugin: migration-xilinx.md
      - Upgrading and uninstalling: upgrading.md
      - Security: security.md
  - Use:
      - Modes and names: modes.md
      - Programming: programming.md
      - Publishing: publishing.md
      - Topology: topology.md
      - Alveo cards: alveo.md
      - Alveo V80: v80.md
      - Intel cards and sensors: drivers.md
      - Custom cards: custom-cards.md
      - JTAG cables: cables.md
  - Operate:
      - Configuration: configuration.md
      - kubectl fpga: kubectl.md
      - Cleaning and recovery: cleaning.md
      - Quotas: quotas.md
      - Maintenance: maintenance.md
      - Monitoring: metrics.md
      - Troubleshooting: troubleshooting.md
      - Holders: holders.md
  - Reference:
      - Commands: reference/commands.md
      - Settings: reference/settings.md
      - Reasons: reference/reasons.md
      - Metrics: reference/metrics.md
      - The state folder: state.md
      - Performance: performance.md
      - What is public: public-interface.md
      - Changelog: changelog.md
  - Develop:
      - Architecture: architecture.md
      - Library: library.md
      - Simulator: simulator.md

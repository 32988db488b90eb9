# Prometheus rules for fpgaplugin. docs/metrics.md explains them, and deploy/monitoring tests them.
#
# A cordoned card pages nobody. Its devices give `cordoned` as their reason whatever else is wrong,
# so only the rules on other series need an `unless`.
#
# A card's alert names its pods in the description. In a label they would restart the alert's delay
# each time that one came or went.
groups:
  - name: fpgaplugin-cards
    rules:
      - alert: FpgaCardFailed
        expr: |
          group without (device, resource) (
            fpgaplugin_device_healthy{reason=~"dead|fatal-error|overheated|stuck|hung|unreadable|bad-state"}
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} has failed: {{ $labels.reason }}"
          description: >-
            Run `kubectl fpga doctor` for the cure, and
            `kubectl fpga drain {{ $labels.instance }}/{{ $labels.card }}` before you work on the card.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaFirewallTripped
        expr: fpgaplugin_device_healthy{reason="firewall"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The firewall of FPGA {{ $labels.card }} on {{ $labels.instance }} has tripped"
          description: >-
            A design hung the card's bus, and XRT's own reset has not cleared that. Run
            `kubectl fpga drain {{ $labels.instance }}/{{ $labels.card }}`, then reboot the node, then
            `kubectl fpga uncordon {{ $labels.instance }}/{{ $labels.card }}`.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      # Failures too short for the rules above: it counts the minutes in which one began.
      - alert: FpgaCardFlapping
        expr: |
          count_over_time((
            group without (device, resource, reason) (
              fpgaplugin_device_healthy{reason=~"dead|fatal-error|overheated|stuck|hung|unreadable|bad-state|firewall|bad-id"}
            )
            unless group without (device, resource, reason) (
              fpgaplugin_device_healthy{reason=~"dead|fatal-error|overheated|stuck|hung|unreadable|bad-state|firewall|bad-id"} offset 1m
            )
          )[1h:1m]) >= 3
          unless on (job, instance, card) fpgaplugin_card_cordoned
        labels: {severity: warning}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} keeps failing and recovering"
          description: >-
            Run `kubectl fpga cordon {{ $labels.instance }}/{{ $labels.card }}` to keep new pods off it. The plugin's log has
            the reason for each failure.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaCardMissing
        expr: |
          fpgaplugin_card_present == 0
          unless on (job, instance, card) fpgaplugin_card_cordoned
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "FPGA {{ $labels.card }} is gone from {{ $labels.instance }}"
          description: >-
            Look for it with `lspci` and in the kernel's log. If it was removed for good, run
            `fpgaplugin forget {{ $labels.card }}`.
            {{- with printf "group by (holder_namespace, holder_pod) (last_over_time(fpgaplugin_device_holder{instance=%q, card=%q}[1h]))" $labels.instance $labels.card | query }}
            Pods that had it in the last hour:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      # Each of these is a normal step of a hot-plug or a reset, until it lasts.
      - alert: FpgaCardUnusable
        expr: |
          group without (device, resource) (
            fpgaplugin_device_healthy{reason=~"resetting|offline|not-ready|factory-image|incomplete|no-node|no-vfio|no-cable|bad-id|conflict|unverified"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} cannot be used: {{ $labels.reason }}"
          description: >-
            Run `kubectl fpga doctor` for the cure.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaCardGivenUp
        expr: fpgaplugin_card_given_up unless on (job, instance, card) fpgaplugin_card_cordoned
        labels: {severity: critical}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} could not be recovered"
          description: >-
            It was {{ $labels.story }}. Repair or replace it, then run
            `fpgaplugin recover {{ $labels.card }}`.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaCardDirty
        expr: |
          group without (device, resource, reason) (
            fpgaplugin_device_healthy{reason=~"dirty|cleaning"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} has not been cleaned"
          description: >-
            No pod gets it until it is. Run `kubectl fpga doctor` for the cause.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaStalePath
        expr: fpgaplugin_device_healthy{reason="stale-path"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A pod on {{ $labels.instance }} would restart onto the wrong FPGA, {{ $labels.card }}"
          description: >-
            The cards were renumbered. Delete the pod that `fpgaplugin list` shows on
            {{ $labels.device }}. Serving with `--cdi` prevents this.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      # Some sensors have only a critical limit, by which time the card has been withdrawn.
      - alert: FpgaCardHot
        expr: |
          fpgaplugin_temperature_celsius >= min without (limit) (
            fpgaplugin_temperature_limit_celsius{limit="max"}
            or fpgaplugin_temperature_limit_celsius{limit="crit"} - 5
          )
          unless on (job, instance, card) fpgaplugin_card_cordoned
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} is at {{ $value }} °C"
          description: >-
            Check the fans and the airflow. The card is withdrawn at its critical limit.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaLinkDegraded
        expr: |
          group without (source, sensor) (
            fpgaplugin_pcie_link_width_lanes
              < ignoring (limit) fpgaplugin_pcie_link_width_limit_lanes
            or fpgaplugin_pcie_link_speed_transfers_per_second
              < ignoring (limit) fpgaplugin_pcie_link_speed_limit_transfers_per_second
          )
          unless on (job, instance, card) fpgaplugin_card_cordoned
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The PCIe link of FPGA {{ $labels.card }} on {{ $labels.instance }} is below its maximum"
          description: >-
            Reseat the card, or move it to a slot that is as wide and as fast as it is.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      # Resetting a card can cause these, so they stay quiet until its maintenance has left the window.
      - alert: FpgaPcieErrors
        expr: |
          sum without (source, severity) (
            increase(fpgaplugin_pcie_aer_errors_total{severity!="correctable"}[15m])
          ) > 0
          unless on (job, instance, card) last_over_time(fpgaplugin_card_cordoned[15m])
        labels: {severity: warning}
        annotations:
          summary: "FPGA {{ $labels.card }} on {{ $labels.instance }} has uncorrectable PCIe errors"
          description: >-
            Read the AER lines in the kernel's log, and reseat the card if they go on.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

      - alert: FpgaSensorsSilent
        expr: |
          fpgaplugin_sensors_up == 0
          and on (job, instance, card) fpgaplugin_device_healthy == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The sensors of FPGA {{ $labels.card }} on {{ $labels.instance }} do not answer in time"
          description: >-
            Look in the kernel's log for trouble with the card's management controller.
            {{- with printf "group by (holder_namespace, holder_pod) (fpgaplugin_device_holder{instance=%q, card=%q})" $labels.instance $labels.card | query }}
            Pods affected:{{ range sortByLabel "holder_pod" . }} {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}{{ end }}{{ end }}

  - name: fpgaplugin-daemon
    rules:
      - alert: FpgaPluginDown
        expr: up{job="fpgaplugin"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot be scraped"
          description: Check its pod and that pod's log, and that no NetworkPolicy shuts Prometheus out.

      - alert: FpgaRegistrationFailing
        expr: increase(fpgaplugin_registrations_total{result="failure"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot register with the kubelet"
          description: The plugin's log has the kubelet's answer. Check the kubelet, and `--plugin-dir`.

      - alert: FpgaCdiSpecUnwritable
        expr: |
          group without (card, device, resource, reason) (fpgaplugin_device_healthy{reason="no-cdi-spec"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot write its CDI spec, and offers nothing"
          description: Make `--cdi-dir` writable, or free space in it.

      - alert: FpgaAllocationsFailing
        expr: increase(fpgaplugin_allocations_total{result="failure"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Pods on {{ $labels.instance }} are being refused their FPGAs"
          description: The plugin's log and each pod's events say why.

      - alert: FpgaConfigRejected
        expr: fpgaplugin_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} has rejected its config file"
          description: Fix the line that its log names. It serves the last good config, and no change applies.

      - alert: FpgaAliasUnmatched
        expr: sum by (alias) (fpgaplugin_alias_devices) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The alias {{ $labels.alias }} names no device on any node"
          description: Pods that ask for it stay Pending, and its cards may be on offer under names that no quota covers.

      - alert: FpgaStateFolderUnhealthy
        expr: fpgaplugin_state_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot use its state folder"
          description: Its log names the file. Free space, make the folder writable, or delete what is damaged.

      - alert: FpgaPodResourcesDown
        expr: fpgaplugin_pod_resources_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot tell which pods hold FPGAs"
          description: Check the kubelet, and that its pod-resources folder is mounted in the plugin's pod.

      - alert: FpgaProgrammingFailed
        expr: increase(fpgaplugin_programmings_total{result="failure"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An FPGA on {{ $labels.instance }} could not be programmed"
          description: The plugin's log has the card's reason. Fix the image, and run `fpgaplugin doctor`.

      - alert: FpgaSlicesStale
        expr: fpgaplugin_dra_slices_current == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The scheduler does not see the FPGAs of {{ $labels.instance }} as they are"
          description: The plugin's log has the API server's answer.

      - alert: FpgaPublishingFailing
        expr: fpgaplugin_publication_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "fpgaplugin on {{ $labels.instance }} cannot publish to {{ $labels.target }}"
          description: Its log names the missing permission, or gives the answer that it got.

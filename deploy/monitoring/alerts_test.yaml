# promtool test rules deploy/monitoring/alerts_test.yaml
#
# Most cases compare all that is firing, so an alert that should be quiet fails them too.
# tests/e2e/host/test_prometheus.py adds a case for each reason that a device can give.
rule_files: [../fpgaplugin/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a failed card is one alert, however many ports it has, and ends when it recovers
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="a", device="p0", resource="r", reason="dead"}', values: 0x4 stale}
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="a", device="p1", resource="s", reason="dead"}', values: 0x4 stale}
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="b", device="p2", resource="r"}', values: 1x9}
    promql_expr_test:
      - {eval_time: 0m, expr: &firing 'count by (alertname, instance, card) (ALERTS{alertstate="firing"})'}
      - eval_time: 1m
        expr: *firing
        exp_samples: [{labels: '{alertname="FpgaCardFailed", instance="n1", card="a"}', value: 1}]
      - {eval_time: 5m, expr: *firing}

  - name: a tripped firewall gives the cure, and names the pods on that card alone
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="0000:3b:00.1", device="0000:3b:00.1", reason="firewall"}', values: 0x2}
      - {series: 'fpgaplugin_device_holder{instance="n1", card="0000:3b:00.1", holder_namespace="a", holder_pod="p", holder_container="one"}', values: 1x2}
      - {series: 'fpgaplugin_device_holder{instance="n1", card="0000:3b:00.1", holder_namespace="a", holder_pod="p", holder_container="two"}', values: 1x2}
      - {series: 'fpgaplugin_device_holder{instance="n1", card="0000:3b:00.1", holder_namespace="a", holder_pod="q", holder_container="one"}', values: 1x2}
      - {series: 'fpgaplugin_device_holder{instance="n1", card="0000:5e:00.1", holder_namespace="b", holder_pod="r", holder_container="one"}', values: 1x2}
      - {series: 'fpgaplugin_device_holder{instance="n2", card="0000:3b:00.1", holder_namespace="b", holder_pod="s", holder_container="one"}', values: 1x2}
    alert_rule_test:
      - eval_time: 1m
        alertname: FpgaFirewallTripped
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, card: "0000:3b:00.1", device: "0000:3b:00.1", reason: firewall}
            exp_annotations:
              summary: The firewall of FPGA 0000:3b:00.1 on n1 has tripped
              description: >-
                A design hung the card's bus, and XRT's own reset has not cleared that. Run
                `kubectl fpga drain n1/0000:3b:00.1`, then reboot the node, then
                `kubectl fpga uncordon n1/0000:3b:00.1`.
                Pods affected: a/p a/q

  - name: a missing card names the pod that had it, whose series went with the card
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_card_present{instance="n1", card="a"}', values: 1 0x9}
      - {series: 'fpgaplugin_device_holder{instance="n1", card="a", holder_namespace="a", holder_pod="p"}', values: 1 stale}
    alert_rule_test:
      - eval_time: 8m
        alertname: FpgaCardMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, card: a}
            exp_annotations:
              summary: FPGA a is gone from n1
              description: >-
                Look for it with `lspci` and in the kernel's log. If it was removed for good, run
                `fpgaplugin forget a`.
                Pods that had it in the last hour: a/p

  - name: the third short failure in an hour is flapping, unless the card is cordoned
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="a", reason="overheated"}', values: &thrice _ 0 stale _x7 0 stale _x7 0 stale}
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="b", reason="overheated"}', values: *thrice}
      - {series: 'fpgaplugin_card_cordoned{instance="n1", card="b"}', values: _x20 1x70}
    promql_expr_test:
      - {eval_time: 18m, expr: *firing}
      - eval_time: 22m
        expr: *firing
        exp_samples: [{labels: '{alertname="FpgaCardFlapping", instance="n1", card="a"}', value: 1}]
      - {eval_time: 70m, expr: *firing}

  - name: a missing card pages, and a cordon silences it on that node only
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_card_present{instance="n1", card="a"}', values: 1 0x9}
      - {series: 'fpgaplugin_card_present{instance="n2", card="a"}', values: 1 0x9}
      - {series: 'fpgaplugin_card_cordoned{instance="n2", card="a"}', values: 1x10}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="FpgaCardMissing", instance="n1", card="a"}', value: 1}]

  - name: a card is hot from its own limit or near its critical one, unless it is cordoned
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_temperature_celsius{instance="n1", card="a", sensor="t"}', values: 90x9}
      - {series: 'fpgaplugin_temperature_celsius{instance="n1", card="b", sensor="t"}', values: 89x9}
      - {series: 'fpgaplugin_temperature_celsius{instance="n1", card="c", sensor="t"}', values: 99x9}
      - {series: 'fpgaplugin_temperature_limit_celsius{instance="n1", card="a", sensor="t", limit="max"}', values: 90x9}
      - {series: 'fpgaplugin_temperature_limit_celsius{instance="n1", card="a", sensor="t", limit="crit"}', values: 100x9}
      - {series: 'fpgaplugin_temperature_limit_celsius{instance="n1", card="b", sensor="t", limit="max"}', values: 90x9}
      - {series: 'fpgaplugin_temperature_limit_celsius{instance="n1", card="c", sensor="t", limit="max"}', values: 90x9}
      - {series: 'fpgaplugin_card_cordoned{instance="n1", card="c"}', values: 1x9}
      - {series: 'fpgaplugin_temperature_celsius{instance="n1", card="d", sensor="t"}', values: 92x9}
      - {series: 'fpgaplugin_temperature_limit_celsius{instance="n1", card="d", sensor="t", limit="crit"}', values: 97x9}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="FpgaCardHot", instance="n1", card="a"}', value: 1}
          - {labels: '{alertname="FpgaCardHot", instance="n1", card="d"}', value: 1}

  - name: a link that is narrow or slow is degraded, unless its card is cordoned
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_pcie_link_width_lanes{instance="n1", card="narrow"}', values: 4x15}
      - {series: 'fpgaplugin_pcie_link_width_lanes{instance="n1", card="slow"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_width_lanes{instance="n1", card="sound"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_width_lanes{instance="n1", card="out"}', values: 1x15}
      - {series: 'fpgaplugin_pcie_link_width_limit_lanes{instance="n1", card="narrow", limit="max"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_width_limit_lanes{instance="n1", card="slow", limit="max"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_width_limit_lanes{instance="n1", card="sound", limit="max"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_width_limit_lanes{instance="n1", card="out", limit="max"}', values: 8x15}
      - {series: 'fpgaplugin_pcie_link_speed_transfers_per_second{instance="n1", card="slow"}', values: 2500000000x15}
      - {series: 'fpgaplugin_pcie_link_speed_limit_transfers_per_second{instance="n1", card="slow", limit="max"}', values: 8000000000x15}
      - {series: 'fpgaplugin_card_cordoned{instance="n1", card="out"}', values: 1x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="FpgaLinkDegraded", instance="n1", card="narrow"}', value: 1}
          - {labels: '{alertname="FpgaLinkDegraded", instance="n1", card="slow"}', value: 1}

  - name: PCIe errors count if they are new, uncorrectable and not from maintenance
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_pcie_aer_errors_total{instance="n1", card="a", severity="fatal"}', values: 0 0 1x9}
      - {series: 'fpgaplugin_pcie_aer_errors_total{instance="n1", card="b", severity="correctable"}', values: 0+9x11}
      - {series: 'fpgaplugin_pcie_aer_errors_total{instance="n1", card="b", severity="nonfatal"}', values: 7x11}
      - {series: 'fpgaplugin_pcie_aer_errors_total{instance="n1", card="c", severity="fatal"}', values: 0 0 1x9}
      - {series: 'fpgaplugin_card_cordoned{instance="n1", card="c"}', values: 1x3 stale}
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="FpgaPcieErrors", instance="n1", card="a"}', value: 1}]

  - name: silent sensors matter only on a card that is in service
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_sensors_up{instance="n1", card="a"}', values: 0x15}
      - {series: 'fpgaplugin_sensors_up{instance="n1", card="b"}', values: 0x15}
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="a"}', values: 1x15}
      - {series: 'fpgaplugin_device_healthy{instance="n1", card="b", reason="cordoned"}', values: 0x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="FpgaSensorsSilent", instance="n1", card="a"}', value: 1}]

  - name: lasting trouble in the daemon
    interval: 1m
    input_series:
      - {series: 'up{job="fpgaplugin", instance="n1"}', values: 0x15}
      - {series: 'fpgaplugin_config_last_reload_successful{instance="n2"}', values: 0x15}
      - {series: 'fpgaplugin_state_healthy{instance="n3"}', values: 0x15}
      - {series: 'fpgaplugin_pod_resources_up{instance="n4"}', values: 0x15}
      - {series: 'fpgaplugin_registrations_total{instance="n5", result="failure"}', values: 0+5x15}
      - {series: 'fpgaplugin_allocations_total{instance="n6", result="failure"}', values: 0+1x15}
      - {series: 'fpgaplugin_alias_devices{instance="n1", alias="example.com/typo"}', values: 0x15}
      - {series: 'fpgaplugin_alias_devices{instance="n1", alias="example.com/u55c"}', values: 0x15}
      - {series: 'fpgaplugin_alias_devices{instance="n2", alias="example.com/u55c"}', values: 2x15}
    promql_expr_test:
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="FpgaPluginDown", instance="n1"}', value: 1}
          - {labels: '{alertname="FpgaAliasUnmatched"}', value: 1}
          - {labels: '{alertname="FpgaConfigRejected", instance="n2"}', value: 1}
          - {labels: '{alertname="FpgaStateFolderUnhealthy", instance="n3"}', value: 1}
          - {labels: '{alertname="FpgaPodResourcesDown", instance="n4"}', value: 1}
          - {labels: '{alertname="FpgaRegistrationFailing", instance="n5"}', value: 1}
          - {labels: '{alertname="FpgaAllocationsFailing", instance="n6"}', value: 1}

  - name: trouble in the optional features
    interval: 1m
    input_series:
      - {series: 'fpgaplugin_programmings_total{instance="n1", result="failure"}', values: 0x25 1x5}
      - {series: 'fpgaplugin_programmings_total{instance="n2", result="failure"}', values: 0 1x30}
      - {series: 'fpgaplugin_dra_slices_current{instance="n3"}', values: 0x31}
      - {series: 'fpgaplugin_dra_slices_current{instance="n4"}', values: 1x28 0x2}
      - {series: 'fpgaplugin_publication_failing{instance="n5", target="node"}', values: 1x31}
      - {series: 'fpgaplugin_publication_failing{instance="n6", target="node"}', values: 0 0 0 1x28}
    promql_expr_test:
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="FpgaProgrammingFailed", instance="n1"}', value: 1}
          - {labels: '{alertname="FpgaSlicesStale", instance="n3"}', value: 1}
          - {labels: '{alertname="FpgaPublishingFailing", instance="n5"}', value: 1}

  - name: a restart of the plugin or the kubelet pages nobody
    interval: 1m
    input_series:
      - {series: 'up{job="fpgaplugin", instance="n1"}', values: 1 0 0 1x17}
      - {series: 'up{job="another", instance="n1"}', values: 0x20}
      - {series: 'fpgaplugin_pod_resources_up{instance="n1"}', values: 1 0 0 1x17}
      - {series: 'fpgaplugin_registrations_total{instance="n1", result="failure"}', values: 0 9 12x18}
      - {series: 'fpgaplugin_allocations_total{instance="n1", result="failure"}', values: 0 1x19}
    promql_expr_test:
      - {eval_time: 20m, expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])'}

# promtool test rules tests/alerts.yaml
rule_files: [../deploy/helm/nodeclass-keeper/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: The first re-assertion fires, whether or not its series existed, and the alert ends
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_reassertions_total{nodeclass="a", field="kubelet.clusterDNS", cause="lost"}', values: 0x29 1x60}
      - {series: 'nodeclass_keeper_reassertions_total{nodeclass="b", field="context", cause="added"}', values: _x30 1x60}
    alert_rule_test:
      - {alertname: NodeClassFieldReasserted, eval_time: 29m, exp_alerts: []}
      - alertname: NodeClassFieldReasserted
        eval_time: 31m
        exp_alerts:
          - exp_labels: {nodeclass: a, field: kubelet.clusterDNS, cause: lost, severity: warning}
            exp_annotations:
              summary: kubelet.clusterDNS of EC2NodeClass a was lost and has been repaired.
              runbook: docs/runbook.md#nodeclassfieldreasserted
          - exp_labels: {nodeclass: b, field: context, cause: added, severity: warning}
            exp_annotations:
              summary: context of EC2NodeClass b was added and has been repaired.
              runbook: docs/runbook.md#nodeclassfieldreasserted
      - {alertname: NodeClassFieldReasserted, eval_time: 50m, exp_alerts: []}
  - name: Contested fires once it has lasted
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="Contested"}', values: 1x10}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="InSync"}', values: 1x10}
    alert_rule_test:
      - {alertname: NodeClassContested, eval_time: 1m, exp_alerts: []}
      - alertname: NodeClassContested
        eval_time: 2m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: Something keeps undoing repairs of EC2NodeClass a.
              runbook: docs/runbook.md#nodeclasscontested
  - name: FieldsNotPersisted fires once it has lasted
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="FieldsNotPersisted"}', values: 1x10}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="InSync"}', values: 1x10}
    alert_rule_test:
      - {alertname: NodeClassFieldsNotPersisted, eval_time: 1m, exp_alerts: []}
      - alertname: NodeClassFieldsNotPersisted
        eval_time: 2m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: The API server drops or alters declared fields of EC2NodeClass a.
              runbook: docs/runbook.md#nodeclassfieldsnotpersisted
  - name: Diverged fires once it has lasted
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="Diverged"}', values: 1x10}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="InSync"}', values: 1x10}
    alert_rule_test:
      - {alertname: NodeClassDiverged, eval_time: 4m, exp_alerts: []}
      - alertname: NodeClassDiverged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: warning}
            exp_annotations:
              summary: EC2NodeClass a differs from its template, and is not repaired while it is paused.
              runbook: docs/runbook.md#nodeclassdiverged
  - name: ClassTerminating fires once it has lasted
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="ClassTerminating"}', values: 1x10}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="InSync"}', values: 1x10}
    alert_rule_test:
      - {alertname: NodeClassTerminating, eval_time: 0m, exp_alerts: []}
      - alertname: NodeClassTerminating
        eval_time: 1m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: EC2NodeClass a is being deleted and launches no nodes.
              runbook: docs/runbook.md#nodeclassterminating
  - name: Stalled fires for what has no alert of its own
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_stalled{nodeclass="a"}', values: 1x20}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="InvalidTemplate"}', values: 1x20}
      - {series: 'nodeclass_keeper_stalled{nodeclass="b"}', values: 0x20}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="ApiError"}', values: 1x20}
      - {series: 'nodeclass_keeper_stalled{nodeclass="c"}', values: 1x20}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="c", reason="Contested"}', values: 1x20}
    alert_rule_test:
      - {alertname: NodeClassStalled, eval_time: 14m, exp_alerts: []}
      - alertname: NodeClassStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: warning}
            exp_annotations:
              summary: DesiredNodeClass a needs a person. Its Stalled or Ready condition says why.
              runbook: docs/runbook.md#nodeclassstalled
          - exp_labels: {nodeclass: b, severity: warning}
            exp_annotations:
              summary: DesiredNodeClass b needs a person. Its Stalled or Ready condition says why.
              runbook: docs/runbook.md#nodeclassstalled
  - name: A rollout is stuck only if it makes no progress
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="a"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="a"}', values: 1x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="a"}', values: 5x180}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="progressing"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="progressing"}', values: 1x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="progressing"}', values: 5x59 4x59 3x60}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="held"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="held"}', values: 0x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="held"}', values: 0x180}
    alert_rule_test:
      - {alertname: NodeClassRolloutStuck, eval_time: 119m, exp_alerts: []}
      - alertname: NodeClassRolloutStuck
        eval_time: 170m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: warning}
            exp_annotations:
              summary: Drifted nodes of EC2NodeClass a are not being replaced.
              runbook: docs/runbook.md#nodeclassrolloutstuck
  - name: A standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_leader{pod="one"}', values: 1x5 stale}
      - {series: 'nodeclass_keeper_leader{pod="two"}', values: 0x20}
    alert_rule_test:
      - {alertname: NodeClassKeeperNoLeader, eval_time: 7m, exp_alerts: []}
      - alertname: NodeClassKeeperNoLeader
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No nodeclass-keeper replica leads, so no EC2NodeClass is being repaired.
              runbook: docs/runbook.md#nodeclasskeepernoleader
  - name: An operator that was never scraped is no leader
    interval: 1m
    input_series: []
    alert_rule_test:
      - alertname: NodeClassKeeperNoLeader
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No nodeclass-keeper replica leads, so no EC2NodeClass is being repaired.
              runbook: docs/runbook.md#nodeclasskeepernoleader
  - name: Failing workloads page at once, and only once
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_workloads_healthy{nodeclass="a"}', values: 1x4 0x30}
      - {series: 'nodeclass_keeper_stalled{nodeclass="a"}', values: 0x4 1x30}
      - {series: 'nodeclass_keeper_synced{nodeclass="a"}', values: 1x35}
    alert_rule_test:
      - {alertname: NodeClassWorkloadsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: NodeClassWorkloadsFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: Workloads fail on new nodes of EC2NodeClass a, and not on old ones.
              runbook: docs/runbook.md#nodeclassworkloadsfailing
      - {alertname: NodeClassStalled, eval_time: 30m, exp_alerts: []}
  - name: Nodes that do not join page at once, and hide no other problem
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_nodes_healthy{nodeclass="a"}', values: 1x4 0x30}
      - {series: 'nodeclass_keeper_stalled{nodeclass="a"}', values: 0x4 1x30}
      - {series: 'nodeclass_keeper_synced{nodeclass="a"}', values: 1x35}
      - {series: 'nodeclass_keeper_nodes_healthy{nodeclass="invalid"}', values: 0x35}
      - {series: 'nodeclass_keeper_stalled{nodeclass="invalid"}', values: 1x35}
      - {series: 'nodeclass_keeper_synced{nodeclass="invalid"}', values: 0x35}
    alert_rule_test:
      - alertname: NodeClassNodesNotJoining
        eval_time: 4m
        exp_alerts:
          - exp_labels: {nodeclass: invalid, severity: critical}
            exp_annotations:
              summary: New nodes of EC2NodeClass invalid do not join the cluster.
              runbook: docs/runbook.md#nodeclassnodesnotjoining
      - alertname: NodeClassNodesNotJoining
        eval_time: 5m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: New nodes of EC2NodeClass a do not join the cluster.
              runbook: docs/runbook.md#nodeclassnodesnotjoining
          - exp_labels: {nodeclass: invalid, severity: critical}
            exp_annotations:
              summary: New nodes of EC2NodeClass invalid do not join the cluster.
              runbook: docs/runbook.md#nodeclassnodesnotjoining
      - alertname: NodeClassStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {nodeclass: invalid, severity: warning}
            exp_annotations:
              summary: DesiredNodeClass invalid needs a person. Its Stalled or Ready condition says why.
              runbook: docs/runbook.md#nodeclassstalled
  - name: A class that is not ready pages only if it is in use and stays so
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_class_ready{nodeclass="pooled"}', values: 0x20}
      - {series: 'nodeclass_keeper_node_pools{nodeclass="pooled"}', values: 1x20}
      - {series: 'nodeclass_keeper_nodes{nodeclass="pooled"}', values: 0x20}
      - {series: 'nodeclass_keeper_class_ready{nodeclass="standalone"}', values: 0x20}
      - {series: 'nodeclass_keeper_node_pools{nodeclass="standalone"}', values: 0x20}
      - {series: 'nodeclass_keeper_nodes{nodeclass="standalone"}', values: 1x20}
      - {series: 'nodeclass_keeper_class_ready{nodeclass="unused"}', values: 0x20}
      - {series: 'nodeclass_keeper_node_pools{nodeclass="unused"}', values: 0x20}
      - {series: 'nodeclass_keeper_nodes{nodeclass="unused"}', values: 0x20}
      - {series: 'nodeclass_keeper_class_ready{nodeclass="passing"}', values: 0x1 1x19}
      - {series: 'nodeclass_keeper_node_pools{nodeclass="passing"}', values: 1x20}
      - {series: 'nodeclass_keeper_nodes{nodeclass="passing"}', values: 5x20}
      - {series: 'nodeclass_keeper_stalled{nodeclass="pooled"}', values: 1x20}
      - {series: 'nodeclass_keeper_synced{nodeclass="pooled"}', values: 1x20}
      - {series: 'nodeclass_keeper_stalled{nodeclass="unused"}', values: 1x20}
      - {series: 'nodeclass_keeper_synced{nodeclass="unused"}', values: 1x20}
    alert_rule_test:
      - {alertname: NodeClassNotReady, eval_time: 2m, exp_alerts: []}
      - alertname: NodeClassNotReady
        eval_time: 3m
        exp_alerts:
          - exp_labels: {nodeclass: pooled, severity: critical}
            exp_annotations:
              summary: Karpenter does not call EC2NodeClass pooled ready, so it launches no nodes.
              runbook: docs/runbook.md#nodeclassnotready
          - exp_labels: {nodeclass: standalone, severity: critical}
            exp_annotations:
              summary: Karpenter does not call EC2NodeClass standalone ready, so it launches no nodes.
              runbook: docs/runbook.md#nodeclassnotready
      - alertname: NodeClassStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {nodeclass: unused, severity: warning}
            exp_annotations:
              summary: DesiredNodeClass unused needs a person. Its Stalled or Ready condition says why.
              runbook: docs/runbook.md#nodeclassstalled
  - name: An abort pages at once, also behind a graver reason
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_held{nodeclass="a", reason="Aborted"}', values: 1x20}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="Aborted"}', values: 1x20}
      - {series: 'nodeclass_keeper_stalled{nodeclass="a"}', values: 1x20}
      - {series: 'nodeclass_keeper_held{nodeclass="b", reason="Aborted"}', values: 1x20}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="b", reason="Contested"}', values: 1x20}
      - {series: 'nodeclass_keeper_held{nodeclass="c", reason="Preflight"}', values: 1x20}
    alert_rule_test:
      - alertname: NodeClassChangeAborted
        eval_time: 0m
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: critical}
            exp_annotations:
              summary: A change to EC2NodeClass a was aborted, and its template still asks for it.
              runbook: docs/runbook.md#nodeclasschangeaborted
          - exp_labels: {nodeclass: b, severity: critical}
            exp_annotations:
              summary: A change to EC2NodeClass b was aborted, and its template still asks for it.
              runbook: docs/runbook.md#nodeclasschangeaborted
      - {alertname: NodeClassStalled, eval_time: 20m, exp_alerts: []}
  - name: A change that awaits approval over a weekend raises nothing
    interval: 4m
    input_series:
      - {series: 'nodeclass_keeper_held{nodeclass="a", reason="AwaitingApproval"}', values: 1x1500}
      - {series: 'nodeclass_keeper_sync_state{nodeclass="a", reason="AwaitingApproval"}', values: 1x1500}
      - {series: 'nodeclass_keeper_stalled{nodeclass="a"}', values: 1x1500}
      - {series: 'nodeclass_keeper_synced{nodeclass="a"}', values: 0x1500}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="a"}', values: 0x1500}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="a"}', values: 0x1500}
    alert_rule_test:
      - {alertname: NodeClassStalled, eval_time: 3d, exp_alerts: []}
      - {alertname: NodeClassRolloutStuck, eval_time: 3d, exp_alerts: []}
      - {alertname: NodeClassAwaitingApproval, eval_time: 3d, exp_alerts: []}
      - alertname: NodeClassAwaitingApproval
        eval_time: 4d
        exp_alerts:
          - exp_labels: {nodeclass: a, severity: info}
            exp_annotations:
              summary: A change or a wave of EC2NodeClass a has awaited approval for four days.
              runbook: docs/runbook.md#nodeclassawaitingapproval
  - name: Waiting for a budget's window is not being stuck
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="waiting"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="waiting"}', values: 1x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="waiting"}', values: 5x180}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="waiting"}', values: 5x180}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="partly"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="partly"}', values: 1x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="partly"}', values: 5x180}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="partly"}', values: 3x180}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="unnoticed"}', values: 0x180}
      - {series: 'nodeclass_keeper_synced{nodeclass="unnoticed"}', values: 1x180}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="unnoticed"}', values: 0x180}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="unnoticed"}', values: 0x180}
    alert_rule_test:
      - alertname: NodeClassRolloutStuck
        eval_time: 170m
        exp_alerts:
          - exp_labels: {nodeclass: partly, severity: warning}
            exp_annotations:
              summary: Drifted nodes of EC2NodeClass partly are not being replaced.
              runbook: docs/runbook.md#nodeclassrolloutstuck
          - exp_labels: {nodeclass: unnoticed, severity: warning}
            exp_annotations:
              summary: Drifted nodes of EC2NodeClass unnoticed are not being replaced.
              runbook: docs/runbook.md#nodeclassrolloutstuck
  - name: A window of one hour in which no node goes is being stuck
    # The change comes after 4 h, and the window opens after 10 h and 34 h.
    interval: 4m
    input_series:
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="stuck"}', values: 1x59 0x600}
      - {series: 'nodeclass_keeper_synced{nodeclass="stuck"}', values: 1x660}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="stuck"}', values: 0x59 5x600}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="stuck"}', values: 0x59 5x89 0x14 5x344 0x14 5x135}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="slow"}', values: 1x59 0x600}
      - {series: 'nodeclass_keeper_synced{nodeclass="slow"}', values: 1x660}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="slow"}', values: 0x59 5x94 4x364 3x140}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="slow"}', values: 0x59 5x89 0x14 4x344 0x14 3x135}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="weekly"}', values: 1x59 0x600}
      - {series: 'nodeclass_keeper_synced{nodeclass="weekly"}', values: 1x660}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="weekly"}', values: 0x59 5x600}
      - {series: 'nodeclass_keeper_nodes_awaiting_window{nodeclass="weekly"}', values: 0x59 5x600}
    alert_rule_test:
      - {alertname: NodeClassRolloutStuck, eval_time: 29h, exp_alerts: []}
      - alertname: NodeClassRolloutStuck
        eval_time: 31h
        exp_alerts: &stuck
          - exp_labels: {nodeclass: stuck, severity: warning}
            exp_annotations:
              summary: Drifted nodes of EC2NodeClass stuck are not being replaced.
              runbook: docs/runbook.md#nodeclassrolloutstuck
      - {alertname: NodeClassRolloutStuck, eval_time: 34h36m, exp_alerts: *stuck}
      - {alertname: NodeClassRolloutStuck, eval_time: 43h, exp_alerts: *stuck}
  - name: A bake and a wave that awaits approval page nobody, and a halt has its own alert
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_wave{nodeclass="baking", state="Baking"}', values: 1x200}
      - {series: 'nodeclass_keeper_wave{nodeclass="waiting", state="AwaitingApproval"}', values: 2x200}
      - {series: 'nodeclass_keeper_wave{nodeclass="halted", state="Halted"}', values: 1x200}
      - {series: 'nodeclass_keeper_wave{nodeclass="stuck", state="Blocked"}', values: 1x200}
      - {series: 'nodeclass_keeper_stalled{nodeclass="halted"}', values: 1x200}
      - {series: 'nodeclass_keeper_synced{nodeclass="baking"}', values: 1x200}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="baking"}', values: 0x200}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="baking"}', values: 9x200}
      - {series: 'nodeclass_keeper_synced{nodeclass="waiting"}', values: 1x200}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="waiting"}', values: 0x200}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="waiting"}', values: 9x200}
      - {series: 'nodeclass_keeper_synced{nodeclass="halted"}', values: 1x200}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="halted"}', values: 0x200}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="halted"}', values: 9x200}
      - {series: 'nodeclass_keeper_synced{nodeclass="stuck"}', values: 1x200}
      - {series: 'nodeclass_keeper_rolled_out{nodeclass="stuck"}', values: 0x200}
      - {series: 'nodeclass_keeper_nodes_drifted{nodeclass="stuck"}', values: 9x200}
    alert_rule_test:
      - {alertname: NodeClassRolloutStuck, eval_time: 3h, exp_alerts: *stuck}
      - {alertname: NodeClassStalled, eval_time: 3h, exp_alerts: []}
      - {alertname: NodeClassAwaitingApproval, eval_time: 3h, exp_alerts: []}
      - alertname: NodeClassRolloutHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {nodeclass: halted, severity: warning}
            exp_annotations:
              summary: A failure has halted the waves of EC2NodeClass halted, and its old nodes stay held.
              runbook: docs/runbook.md#nodeclassrollouthalted
  - name: Holds that nothing will lift fire, and those of waves do not
    interval: 4m
    input_series:
      - {series: 'nodeclass_keeper_nodes_held{nodeclass="gone", reason="Abandoned"}', values: 4x400}
      - {series: 'nodeclass_keeper_nodes_held{nodeclass="frozen", reason="Freeze"}', values: 4x400}
      - {series: 'nodeclass_keeper_nodes_held{nodeclass="paced", reason="Waves"}', values: 4x400}
    alert_rule_test:
      - {alertname: NodeClassHoldsAbandoned, eval_time: 29m, exp_alerts: []}
      - alertname: NodeClassHoldsAbandoned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {nodeclass: gone, severity: warning}
            exp_annotations:
              summary: Nodes of EC2NodeClass gone are held, and nothing will lift that.
              runbook: docs/runbook.md#nodeclassholdsabandoned
      - {alertname: NodeClassFrozen, eval_time: 23h, exp_alerts: []}
      - alertname: NodeClassFrozen
        eval_time: 25h
        exp_alerts:
          - exp_labels: {nodeclass: frozen, severity: warning}
            exp_annotations:
              summary: EC2NodeClass frozen has been frozen for a day, and its nodes are not consolidated.
              runbook: docs/runbook.md#nodeclassfrozen
  - name: A class is behind once a release has waited two weeks beyond its minAge
    interval: 4m
    input_series:
      - {series: 'nodeclass_keeper_release_waiting_seconds{nodeclass="behind"}', values: 1814401+240x30}
      - {series: 'nodeclass_keeper_release_min_age_seconds{nodeclass="behind"}', values: 604800x30}
      - {series: 'nodeclass_keeper_release_waiting_seconds{nodeclass="patient"}', values: 1814401+240x30}
      - {series: 'nodeclass_keeper_release_min_age_seconds{nodeclass="patient"}', values: 2592000x30}
    alert_rule_test:
      - {alertname: NodeClassReleaseBehind, eval_time: 59m, exp_alerts: []}
      - alertname: NodeClassReleaseBehind
        eval_time: 1h
        exp_alerts:
          - exp_labels: {nodeclass: behind, severity: warning}
            exp_annotations:
              summary: A newer AMI release for EC2NodeClass behind is more than two weeks overdue.
              runbook: docs/runbook.md#nodeclassreleasebehind
  - name: A pin that stays unresolved fires, and neither one that Karpenter finds late nor a skipped release does
    interval: 1m
    input_series:
      - {series: 'nodeclass_keeper_warning{nodeclass="gone", reason="PinNotResolving"}', values: 1x40}
      - {series: 'nodeclass_keeper_warning{nodeclass="late", reason="PinNotResolving"}', values: 1x10 stale}
      - {series: 'nodeclass_keeper_warning{nodeclass="late", reason="ReleaseSkipped"}', values: 1x40}
    alert_rule_test:
      - {alertname: NodeClassAMIAtRisk, eval_time: 29m, exp_alerts: []}
      - alertname: NodeClassAMIAtRisk
        eval_time: 30m
        exp_alerts:
          - exp_labels: {nodeclass: gone, reason: PinNotResolving, severity: warning}
            exp_annotations:
              summary: EC2NodeClass gone has the warning PinNotResolving about its AMI.
              runbook: docs/runbook.md#nodeclassamiatrisk

#!/bin/sh
# Stores the policy, the workflow and its triggers. URL is the control plane's, and TOKEN an administrator's.
set -eu

put() {
    curl --silent --show-error --fail-with-body -X PUT "$URL/v1/$1" -H "Authorization: Bearer $TOKEN" --data-binary @-
    echo
}

put policies/large-refunds <<'END'
{"cedar": "forbid (principal, action == Action::\"step\", resource) when { context.action == \"refund\" } unless { context.approved || (context.input has cents && context.input.cents <= 10000) };"}
END

put definitions/invoices <<'END'
{"kind": "workflow", "name": "Settle invoices", "spec": {"tasks": [
  {"key": "fetch", "action": "invoices.fetch"},
  {"key": "summarise", "action": "invoices.summarise", "needs": ["fetch"]}
]}}
END

put triggers/invoices-nightly <<'END'
{"cron": "0 2 * * *", "timezone": "Europe/Berlin", "graph": {"workflow": "invoices"}}
END

put triggers/invoices-on-webhook <<'END'
{"event": "invoices.ready", "event_source": "edge/billing", "graph": {"workflow": "invoices"}}
END

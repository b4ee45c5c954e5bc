apiVersion: v2
name: pginterlock
description: A Postgres proxy that measures what AI agents change and holds unsafe writes for approval
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
keywords: [postgres, proxy, agents]

"""Exports a session to other tools: OpenTelemetry spans, and ECS or OCSF records for a SIEM (docs/export.md)."""

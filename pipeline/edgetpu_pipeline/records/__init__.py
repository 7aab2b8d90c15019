"""The values that stages find and `report.json` stores. A stored format never changes without a migration."""

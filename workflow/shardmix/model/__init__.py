"""The records that the stages hand to each other and store: sources, layouts, jobs, receipts and manifests."""

"""The process of one job: it loads its spec, does its work under a watchdog, and leaves a receipt or a failure."""

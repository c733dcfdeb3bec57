"""What a Laravel application has beside its queue, for both Laravel stores: its cache and failed_jobs."""

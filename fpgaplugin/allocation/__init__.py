"""What a workload is given, and who has what. Every front end shares this."""

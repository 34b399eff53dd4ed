"""Run folders, their records, and the job that fills them."""

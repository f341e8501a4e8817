"""Rejects: quarantined bad records, what may be stored of them, and the source that retries them."""

"""The books: accounts and windows, in memory or in Redis."""

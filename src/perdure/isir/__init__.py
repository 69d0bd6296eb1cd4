"""The Czech insolvency register (ISIR), as a feed."""

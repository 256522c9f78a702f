"""The clouds with addresses and credentials of their own: one module each, which defines ``CloudAccess``."""

"""A turn as its backend sees it, its approvals, and how it ends."""

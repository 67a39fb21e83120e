"""`qualify init`: looks at a folder, running nothing in it, and drafts a plan."""

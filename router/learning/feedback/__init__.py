"""What shows afterwards whether a reply was right: a caller's feedback, and audits."""

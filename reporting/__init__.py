"""What a run says of its held-out rows: a spreadsheet, warnings, and report.html."""

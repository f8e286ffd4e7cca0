"""What every layer uses: errors, options, files, text and progress."""

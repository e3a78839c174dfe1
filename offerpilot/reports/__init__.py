"""What results share: their methods, their page and their plots."""

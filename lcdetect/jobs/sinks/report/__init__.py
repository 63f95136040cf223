"""`track --report`: counts by interval and a heat map, as a page and as CSV."""

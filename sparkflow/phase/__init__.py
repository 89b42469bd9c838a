"""One map verb at work: the task body, its partials and receipts, and counting each row once."""

-- Make due jobs and lapsed reservations ready. ARGV: visibility timeout.
migrate(ARGV[1])

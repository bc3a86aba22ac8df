# The check between waves. A real one would call the service; this one knows that release 1.5.0 is broken.
if grep -q '"release": "1.5.0"' "$PLANWAVE_OUTPUTS_FILE"; then
  echo "GET /health answered 503"
  exit 1
fi

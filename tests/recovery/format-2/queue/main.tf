resource "terraform_data" "main" {
  input = "queue"
  provisioner "local-exec" { command = "echo applied >> applies; until [ -e ../gate ]; do sleep 0.1; done" }
}
output "id" { value = terraform_data.main.output }

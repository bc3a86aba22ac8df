resource "terraform_data" "main" { input = "one" }
output "value" { value = terraform_data.main.input }
resource "terraform_data" "slow" {
  provisioner "local-exec" { command = "touch started; echo blocked; for i in $(seq 2400); do [ -e 'gate' ] && exit 0; sleep 0.05; done; exit 1" }
}

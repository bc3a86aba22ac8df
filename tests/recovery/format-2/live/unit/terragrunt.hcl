terraform { source = "../../module" }
inputs = { log = "${get_terragrunt_dir()}/applies" }
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_terragrunt_dir()}/terraform.tfstate" }
}

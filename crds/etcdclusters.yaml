apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: etcdclusters.etcd.aenix.io
spec:
  group: etcd.aenix.io
  scope: Namespaced
  names:
    kind: EtcdCluster
    plural: etcdclusters
    singular: etcdcluster
    shortNames:
    - ec
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        description: An etcd cluster, with its backups and defragmentation.
        properties:
          apiVersion:
            type: string
            description: The version of this schema.
          kind:
            type: string
            description: EtcdCluster.
          metadata:
            type: object
          spec:
            properties:
              replicas:
                default: 3
                description: How many members. 0 hibernates. An even number tolerates no more failures than the odd one below.
                maximum: 9
                minimum: 0
                type: integer
              version:
                description: 'The etcd version, such as v3.6.18. Default: the image''s tag, else the operator''s default at
                  bootstrap.'
                maxLength: 64
                pattern: ^\s*(v?[0-9]+\.[0-9]+\.[0-9]+\S*)?\s*$
                type: string
              image:
                description: 'The etcd image. Default: <etcd repository>:<version>. An image in podTemplate wins over it.'
                type: string
              paused:
                description: Change nothing in the cluster. Status and backups go on.
                type: boolean
              standby:
                description: Serve nothing, and follow the backups that another site writes to backup.folder.
                type: boolean
              labels:
                additionalProperties:
                  type: string
                description: Put on every object made for the cluster, without a restart.
                type: object
              annotations:
                additionalProperties:
                  type: string
                description: Put on every object made for the cluster, without a restart.
                type: object
              options:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: Extra etcd flags. Those that the operator owns are refused.
                type: object
              resources:
                properties:
                  requests:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: 'What the container is sure to get. Default: 50m of cpu and 256Mi of memory.'
                    type: object
                  limits:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: The most that it may use.
                    type: object
                type: object
                description: Of the container `etcd`. What podTemplate gives that container wins over it.
              persistent:
                type: boolean
                description: An older spelling of storage.persistence.
              storage:
                properties:
                  persistence:
                    type: boolean
                    description: 'False keeps the data in an emptyDir. Immutable. Default: true unless emptyDir is given.'
                  storageClass:
                    description: 'The PVCs'' storage class. A change migrates the members. Default: the default class.'
                    maxLength: 253
                    type: string
                  class:
                    description: An older spelling of storageClass.
                    maxLength: 253
                    type: string
                  size:
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size such as 10Gi or 500M
                      rule: string(self).matches(r'^([0-9]{1,19}(?:\.[0-9]{1,9})?)(Ki|Mi|Gi|Ti|Pi|Ei|k|M|G|T|P|E|[eE][0-9]{1,2})?$')
                    description: 'Each member''s volume. It may grow. A quarter of it, at most 8Gi, is etcd''s quota. Default:
                      8Gi.'
                  maxSize:
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size such as 10Gi or 500M
                      rule: string(self).matches(r'^([0-9]{1,19}(?:\.[0-9]{1,9})?)(Ki|Mi|Gi|Ti|Pi|Ei|k|M|G|T|P|E|[eE][0-9]{1,2})?$')
                    description: 'The volumes and the quota grow by themselves, up to this size of a volume. Default: they
                      do not.'
                  whenDeleted:
                    default: Retain
                    description: What becomes of the PVCs when the EtcdCluster is deleted.
                    enum:
                    - Retain
                    - Delete
                    type: string
                  emptyDir:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: An emptyDir volume source. It wins over volumeClaimTemplate.
                  volumeClaimTemplate:
                    properties:
                      metadata:
                        properties:
                          name:
                            description: Renames the object, where that is possible.
                            maxLength: 253
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            description: Extra labels.
                            type: object
                          annotations:
                            additionalProperties:
                              type: string
                            description: Extra annotations.
                            type: object
                        type: object
                        description: Merged into the object's metadata.
                      spec:
                        description: Strategically merged into the object's spec.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      apiVersion:
                        description: Ignored.
                        type: string
                      kind:
                        description: Ignored.
                        type: string
                      status:
                        description: Ignored.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    description: The long form of storageClass and size, which win over it.
                type: object
                x-kubernetes-validations:
                - message: storage.maxSize is smaller than storage.size
                  rule: '!has(self.maxSize) || !has(self.size) || !quantity(string(self.maxSize)).isLessThan(quantity(string(self.size)))'
                default: {}
                description: Where the members keep their data.
              podTemplate:
                properties:
                  metadata:
                    properties:
                      name:
                        description: Renames the object, where that is possible.
                        maxLength: 253
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        description: Extra labels.
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                    description: Merged into the object's metadata.
                  spec:
                    description: Strategically merged into the object's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: Merged into the member Pods, whose containers are `etcd` and `gate`.
              jobPodTemplate:
                properties:
                  metadata:
                    properties:
                      name:
                        description: Renames the object, where that is possible.
                        maxLength: 253
                        type: string
                      labels:
                        additionalProperties:
                          type: string
                        description: Extra labels.
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                    description: Merged into the object's metadata.
                  spec:
                    description: Strategically merged into the object's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: Merged into the Pods of every restore and drill Job, which inherit the gates' resources and settings.
              serviceTemplate:
                properties:
                  metadata:
                    properties:
                      name:
                        description: Renames the Service.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: a Service's name has at most 63 lower-case letters, digits and inner dashes
                          rule: self.matches(r'^\s*([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?\s*$')
                      labels:
                        additionalProperties:
                          type: string
                        description: Extra labels.
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                    description: Merged into the object's metadata.
                  spec:
                    description: Strategically merged into the object's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: Merged into the client Service.
              headlessServiceTemplate:
                properties:
                  metadata:
                    properties:
                      name:
                        description: Renames the Service.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: a Service's name has at most 63 lower-case letters, digits and inner dashes
                          rule: self.matches(r'^\s*([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?\s*$')
                      labels:
                        additionalProperties:
                          type: string
                        description: Extra labels.
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                    description: Merged into the Service's metadata. The name cannot change.
                type: object
                description: Merged into the headless Service.
              podDisruptionBudgetTemplate:
                properties:
                  metadata:
                    properties:
                      name:
                        description: Renames the budget.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: a name cannot contain / or %, or be . or ..
                          rule: '!self.matches(r''[/%]|^\s*\.\.?\s*$'')'
                      labels:
                        additionalProperties:
                          type: string
                        description: Extra labels.
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Extra annotations.
                        type: object
                    type: object
                    description: Merged into the object's metadata.
                  spec:
                    description: Strategically merged into the object's spec.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                description: 'Merged into the budget: spec.minAvailable or maxUnavailable. Default: the quorum.'
              security:
                properties:
                  enableAuth:
                    description: Turns etcd's authentication on. Root logs in by the client certificate (CN=root) or by password.
                    type: boolean
                  rootPasswordSecret:
                    description: A Secret with root's password under the key `password`.
                    maxLength: 253
                    type: string
                  tls:
                    properties:
                      peerSecret:
                        description: 'The members'' certificate for each other (tls.crt, tls.key). Default: one that the operator
                          issues.'
                        maxLength: 253
                        type: string
                      peerTrustedCASecret:
                        description: 'Whom members trust as peers (ca.crt or tls.crt). Default: peerSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      serverSecret:
                        description: 'The members'' certificate for clients. Default: the operator issues this one, and those
                          of the clients.'
                        maxLength: 253
                        type: string
                      serverTrustedCASecret:
                        description: 'Whom the operator trusts. Default: serverSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      clientSecret:
                        description: The operator's own client certificate. With it, every client needs one.
                        maxLength: 253
                        type: string
                      clientTrustedCASecret:
                        description: 'Whom etcd trusts; clients then need a certificate. Default: clientSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      allowPlaintext:
                        description: The client port also serves without TLS and without certificates, while clients move
                          to TLS or away from it.
                        type: boolean
                      enabled:
                        type: boolean
                        description: 'The operator issues the certificates for which no Secret is named. Default: true for
                          a new cluster. One that exists, is adopted or joins stays as it is.'
                      caSecret:
                        description: 'The CA that the operator issues from (tls.crt, tls.key). Default: <name>-ca, which is
                          made if it is missing.'
                        maxLength: 253
                        type: string
                      issuerRef:
                        properties:
                          name:
                            description: The issuer's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          kind:
                            default: Issuer
                            description: Issuer, ClusterIssuer, or the kind of an external issuer.
                            maxLength: 253
                            type: string
                          group:
                            default: cert-manager.io
                            description: The issuer's API group.
                            maxLength: 253
                            type: string
                        required:
                        - name
                        type: object
                        description: cert-manager issues the certificates instead, from this issuer.
                      extraNames:
                        description: More DNS names and addresses for the server certificate.
                        items:
                          maxLength: 300
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                    description: The certificates. A Secret that you name wins over one that the operator would issue.
                  users:
                    description: Needs enableAuth. A user that you remove from the list is deleted. One that was never listed
                      is left alone.
                    items:
                      properties:
                        name:
                          description: The user's name in etcd.
                          maxLength: 253
                          pattern: ^\S(.*\S)?$
                          type: string
                        passwordSecret:
                          description: A Secret with the key `password`. Without it, the user logs in by a certificate with
                            this common name.
                          maxLength: 253
                          type: string
                        permissions:
                          description: All of the user's rights. Any others are taken away.
                          items:
                            properties:
                              prefix:
                                description: Every key that starts with this.
                                maxLength: 1024
                                type: string
                              key:
                                description: One key.
                                maxLength: 1024
                                type: string
                              access:
                                description: What the user may do with those keys.
                                enum:
                                - Read
                                - Write
                                - ReadWrite
                                type: string
                            required:
                            - access
                            type: object
                            x-kubernetes-validations:
                            - message: give either a prefix or a key, and not empty
                              rule: (self.?prefix.orValue('') != '') != (self.?key.orValue('') != '')
                          maxItems: 64
                          type: array
                      required:
                      - name
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
                x-kubernetes-validations:
                - message: users needs enableAuth
                  rule: self.?enableAuth.orValue(false) || !has(self.users) || size(self.users) == 0
                - message: enableAuth needs rootPasswordSecret or tls.clientSecret
                  rule: '!self.?enableAuth.orValue(false) || (self.?rootPasswordSecret.orValue('''') != '''') || ((self.?tls.?clientSecret.orValue('''')
                    != '''') || (self.?tls.?enabled.orValue(true) && !(self.?tls.?serverSecret.orValue('''') != '''')))'
                - message: tls.peerTrustedCASecret needs tls.peerSecret
                  rule: '!(self.?tls.?peerTrustedCASecret.orValue('''') != '''') || (self.?tls.?peerSecret.orValue('''') !=
                    '''') || self.?tls.?enabled.orValue(true)'
                - message: tls.clientTrustedCASecret needs tls.clientSecret
                  rule: '!(self.?tls.?clientTrustedCASecret.orValue('''') != '''') || ((self.?tls.?clientSecret.orValue('''')
                    != '''') || (self.?tls.?enabled.orValue(true) && !(self.?tls.?serverSecret.orValue('''') != '''')))'
                - message: tls.caSecret excludes tls.issuerRef
                  rule: '!(self.?tls.?caSecret.orValue('''') != '''') || !self.?tls.?issuerRef.hasValue()'
                description: TLS and authentication.
              recovery:
                properties:
                  replaceAfter:
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 30s, 10m or 1h30m
                      rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                    description: 'Replace a member that is unreachable for this long. Unset: only one whose data or node is
                      gone.'
                  onQuorumLoss:
                    default: Wait
                    description: Recover restores `survivor`, else `latest`, once a majority's data is known to be lost. That
                      can lose writes.
                    enum:
                    - Wait
                    - Recover
                    type: string
                type: object
                description: What the operator may do by itself about failed members.
              maintenance:
                properties:
                  schedule:
                    description: 'When a window opens: five cron fields, or a name such as @weekly.'
                    maxLength: 1000
                    type: string
                    x-kubernetes-validations:
                    - message: a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday
                        0-7 or sun), or a name such as @hourly
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || self.matches(r'^\s*(((CRON_)?TZ=\S*\s+)?(@(?i:hourly|daily|midnight|weekly|monthly|yearly|annually)|([-*?,]|/[0-9]+|\b(?i:0*[1-5]?[0-9])\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*(1?[0-9]|2[0-3]))\b)+\s+([-*?,]|/[0-9]+|\b(?i:w?0*([12]?[0-9]|3[01])w?|l)\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*([0-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)+\s+([-*?,]|/[0-9]+|\b(?i:(l?0*[0-7]|sun|mon|tue|wed|thu|fri|sat)(#[0-9]+)?)\b)+))?\s*$')
                  duration:
                    description: How long it stays open. At least 1m.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 30s, 10m or 1h30m
                      rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                  timeZone:
                    default: UTC
                    description: The schedule's time zone.
                    maxLength: 100
                    type: string
                    x-kubernetes-validations:
                    - message: a time zone is a name such as Europe/Berlin or UTC
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || timestamp(0).getHours(self.trim()) >= 0
                required:
                - schedule
                - duration
                type: object
                description: 'Restarts, upgrades and volume moves of healthy members start only inside this window. Default:
                  at any time.'
              backup:
                properties:
                  schedule:
                    description: Five cron fields, or a name such as @daily. Without it, runs are on demand only.
                    maxLength: 1000
                    type: string
                    x-kubernetes-validations:
                    - message: a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday
                        0-7 or sun), or a name such as @hourly
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || self.matches(r'^\s*(((CRON_)?TZ=\S*\s+)?(@(?i:hourly|daily|midnight|weekly|monthly|yearly|annually)|([-*?,]|/[0-9]+|\b(?i:0*[1-5]?[0-9])\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*(1?[0-9]|2[0-3]))\b)+\s+([-*?,]|/[0-9]+|\b(?i:w?0*([12]?[0-9]|3[01])w?|l)\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*([0-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)+\s+([-*?,]|/[0-9]+|\b(?i:(l?0*[0-7]|sun|mon|tue|wed|thu|fri|sat)(#[0-9]+)?)\b)+))?\s*$')
                  timeZone:
                    default: UTC
                    description: The schedule's time zone.
                    maxLength: 100
                    type: string
                    x-kubernetes-validations:
                    - message: a time zone is a name such as Europe/Berlin or UTC
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || timestamp(0).getHours(self.trim()) >= 0
                  suspend:
                    description: Skips scheduled runs. Requests by annotation still run.
                    type: boolean
                  s3:
                    properties:
                      bucket:
                        description: The bucket, which must exist.
                        minLength: 1
                        type: string
                      prefix:
                        description: Backups go under <prefix>/<folder>/.
                        type: string
                      endpoint:
                        description: 'The store''s URL; HTTPS when it has no scheme. Default: AWS.'
                        type: string
                      region:
                        description: The bucket's region.
                        type: string
                      forcePathStyle:
                        type: boolean
                        description: 'Put the bucket in the path, not the host name. Default: true with an endpoint, false
                          without.'
                      credentialsSecret:
                        description: A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if need be, AWS_SESSION_TOKEN.
                        maxLength: 253
                        type: string
                      caSecret:
                        description: A Secret with the store's CA under ca.crt.
                        maxLength: 253
                        type: string
                      serverSideEncryption:
                        description: 'AES256 or aws:kms. Default: aws:kms with a kmsKeyID, else the bucket''s own setting.'
                        maxLength: 64
                        type: string
                      kmsKeyID:
                        description: 'The KMS key''s ID, ARN or alias. Default: the store''s own key.'
                        maxLength: 2048
                        type: string
                      objectLock:
                        properties:
                          mode:
                            description: Governance, which a special permission can override, or Compliance, which nobody
                              can.
                            maxLength: 64
                            type: string
                          duration:
                            description: How long each restore point is locked, with all that it needs. From 1h to 3650d.
                            maxLength: 64
                            type: string
                            x-kubernetes-validations:
                            - message: must be a duration such as 30s, 10m or 1h30m
                              rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                        required:
                        - mode
                        - duration
                        type: object
                        description: Locks every object, and reads past deletions and overwrites. The bucket must have Object
                          Lock enabled.
                    required:
                    - bucket
                    type: object
                    description: A bucket that speaks S3.
                  azure:
                    properties:
                      account:
                        description: The storage account.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      container:
                        description: The container, which must exist.
                        maxLength: 1024
                        minLength: 1
                        type: string
                      prefix:
                        description: Backups go under <prefix>/<folder>/.
                        maxLength: 1024
                        type: string
                      endpoint:
                        description: 'The URL of the account''s Blob service. Default: https://<account>.blob.core.windows.net.'
                        maxLength: 1024
                        type: string
                      credentialsSecret:
                        description: 'A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the operator''s
                          workload identity.'
                        maxLength: 253
                        type: string
                      caSecret:
                        description: A Secret with the store's CA under ca.crt.
                        maxLength: 253
                        type: string
                    required:
                    - account
                    - container
                    type: object
                    description: A container of Azure Blob Storage, in place of s3.
                  folder:
                    description: 'The cluster''s folder under the prefix of each store. Two sites name the same. Default:
                      <namespace>/<name>.'
                    maxLength: 253
                    type: string
                  copies:
                    description: Further stores that get every object. Any one store is enough for a rebuild.
                    items:
                      properties:
                        s3:
                          properties:
                            bucket:
                              description: The bucket, which must exist.
                              minLength: 1
                              type: string
                            prefix:
                              description: Backups go under <prefix>/<folder>/.
                              type: string
                            endpoint:
                              description: 'The store''s URL; HTTPS when it has no scheme. Default: AWS.'
                              type: string
                            region:
                              description: The bucket's region.
                              type: string
                            forcePathStyle:
                              type: boolean
                              description: 'Put the bucket in the path, not the host name. Default: true with an endpoint,
                                false without.'
                            credentialsSecret:
                              description: A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if need be, AWS_SESSION_TOKEN.
                              maxLength: 253
                              type: string
                            caSecret:
                              description: A Secret with the store's CA under ca.crt.
                              maxLength: 253
                              type: string
                            serverSideEncryption:
                              description: 'AES256 or aws:kms. Default: aws:kms with a kmsKeyID, else the bucket''s own setting.'
                              maxLength: 64
                              type: string
                            kmsKeyID:
                              description: 'The KMS key''s ID, ARN or alias. Default: the store''s own key.'
                              maxLength: 2048
                              type: string
                            objectLock:
                              properties:
                                mode:
                                  description: Governance, which a special permission can override, or Compliance, which nobody
                                    can.
                                  maxLength: 64
                                  type: string
                                duration:
                                  description: How long each restore point is locked, with all that it needs. From 1h to 3650d.
                                  maxLength: 64
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a duration such as 30s, 10m or 1h30m
                                    rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                              required:
                              - mode
                              - duration
                              type: object
                              description: Locks every object, and reads past deletions and overwrites. The bucket must have
                                Object Lock enabled.
                          required:
                          - bucket
                          type: object
                          description: A bucket that speaks S3.
                        azure:
                          properties:
                            account:
                              description: The storage account.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            container:
                              description: The container, which must exist.
                              maxLength: 1024
                              minLength: 1
                              type: string
                            prefix:
                              description: Backups go under <prefix>/<folder>/.
                              maxLength: 1024
                              type: string
                            endpoint:
                              description: 'The URL of the account''s Blob service. Default: https://<account>.blob.core.windows.net.'
                              maxLength: 1024
                              type: string
                            credentialsSecret:
                              description: 'A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the operator''s
                                workload identity.'
                              maxLength: 253
                              type: string
                            caSecret:
                              description: A Secret with the store's CA under ca.crt.
                              maxLength: 253
                              type: string
                          required:
                          - account
                          - container
                          type: object
                          description: A container of Azure Blob Storage, in place of s3.
                        name:
                          description: What status and metrics call this store.
                          maxLength: 63
                          pattern: ^[a-zA-Z0-9]([-_.a-zA-Z0-9]*[a-zA-Z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: give either s3 or azure
                        rule: has(self.s3) != has(self.azure)
                    maxItems: 4
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  retention:
                    properties:
                      keepLast:
                        description: Keep this many of the newest backups.
                        minimum: 0
                        type: integer
                      keepDaily:
                        description: Keep the last backup of this many days.
                        minimum: 0
                        type: integer
                      keepWeekly:
                        description: Keep the last backup of this many weeks.
                        minimum: 0
                        type: integer
                      keepMonthly:
                        description: Keep the last backup of this many months.
                        minimum: 0
                        type: integer
                    type: object
                    description: 'What to keep. Default: the last 24, 7 daily and 4 weekly; given any, the rest are 0.'
                  encryptionSecret:
                    description: A Secret with age keys under `identities`, one a line. The first encrypts, all decrypt.
                    maxLength: 253
                    type: string
                  continuous:
                    properties:
                      interval:
                        default: 10s
                        description: Every write is in S3 within this time.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 30s, 10m or 1h30m
                          rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                      window:
                        default: 24h
                        description: How far back every second can be restored.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration such as 30s, 10m or 1h30m
                          rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                    type: object
                    description: When present, every write is archived.
                  drill:
                    properties:
                      schedule:
                        default: 0 4 * * 0
                        description: When to test-restore, as cron in the backup's time zone.
                        maxLength: 1000
                        type: string
                        x-kubernetes-validations:
                        - message: a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday
                            0-7 or sun), or a name such as @hourly
                          optionalOldSelf: true
                          rule: (oldSelf.hasValue() && oldSelf.value() == self) || self.matches(r'^\s*(((CRON_)?TZ=\S*\s+)?(@(?i:hourly|daily|midnight|weekly|monthly|yearly|annually)|([-*?,]|/[0-9]+|\b(?i:0*[1-5]?[0-9])\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*(1?[0-9]|2[0-3]))\b)+\s+([-*?,]|/[0-9]+|\b(?i:w?0*([12]?[0-9]|3[01])w?|l)\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*([0-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)+\s+([-*?,]|/[0-9]+|\b(?i:(l?0*[0-7]|sun|mon|tue|wed|thu|fri|sat)(#[0-9]+)?)\b)+))?\s*$')
                    type: object
                    description: When present, the newest backup is test-restored on a schedule.
                type: object
                x-kubernetes-validations:
                - message: give either s3 or azure
                  rule: has(self.s3) != has(self.azure)
                description: Backups to S3 or Azure Blob Storage.
              defrag:
                properties:
                  schedule:
                    description: Five cron fields, or a name such as @daily. Without it, runs are on demand only.
                    maxLength: 1000
                    type: string
                    x-kubernetes-validations:
                    - message: a schedule is five cron fields (minute 0-59, hour 0-23, day 1-31, month 1-12 or jan, weekday
                        0-7 or sun), or a name such as @hourly
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || self.matches(r'^\s*(((CRON_)?TZ=\S*\s+)?(@(?i:hourly|daily|midnight|weekly|monthly|yearly|annually)|([-*?,]|/[0-9]+|\b(?i:0*[1-5]?[0-9])\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*(1?[0-9]|2[0-3]))\b)+\s+([-*?,]|/[0-9]+|\b(?i:w?0*([12]?[0-9]|3[01])w?|l)\b)+\s+([-*?,]|/[0-9]+|\b(?i:0*([0-9]|1[0-2])|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\b)+\s+([-*?,]|/[0-9]+|\b(?i:(l?0*[0-7]|sun|mon|tue|wed|thu|fri|sat)(#[0-9]+)?)\b)+))?\s*$')
                  timeZone:
                    default: UTC
                    description: The schedule's time zone.
                    maxLength: 100
                    type: string
                    x-kubernetes-validations:
                    - message: a time zone is a name such as Europe/Berlin or UTC
                      optionalOldSelf: true
                      rule: (oldSelf.hasValue() && oldSelf.value() == self) || timestamp(0).getHours(self.trim()) >= 0
                  suspend:
                    description: Skips scheduled runs. Requests by annotation still run.
                    type: boolean
                  minReclaim:
                    default: 32Mi
                    description: A scheduled run skips a member that would give back less.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size such as 10Gi or 500M
                      rule: string(self).matches(r'^([0-9]{1,19}(?:\.[0-9]{1,9})?)(Ki|Mi|Gi|Ti|Pi|Ei|k|M|G|T|P|E|[eE][0-9]{1,2})?$')
                  moveClients:
                    description: Restart each member before its turn, so that open connections move to the others. Needs 3
                      members on PVCs.
                    type: boolean
                type: object
                description: Scheduled defragmentation. A member short of space is rescued also without it, unless someone
                  else runs it.
              bootstrap:
                properties:
                  restore:
                    properties:
                      point:
                        default: latest
                        description: What to restore, as in the restore annotation.
                        type: string
                      ifMissing:
                        default: Wait
                        description: Empty starts an empty cluster when a complete listing shows no backup.
                        enum:
                        - Wait
                        - Empty
                        type: string
                      namespace:
                        description: 'The source cluster''s namespace. Default: this cluster''s.'
                        maxLength: 253
                        type: string
                      name:
                        description: 'The source cluster''s name. Default: this cluster''s.'
                        maxLength: 253
                        type: string
                      folder:
                        description: 'The source''s backup.folder, in place of namespace and name. Default without those:
                          this cluster''s.'
                        maxLength: 253
                        type: string
                      s3:
                        properties:
                          bucket:
                            description: The bucket, which must exist.
                            minLength: 1
                            type: string
                          prefix:
                            description: Backups go under <prefix>/<folder>/.
                            type: string
                          endpoint:
                            description: 'The store''s URL; HTTPS when it has no scheme. Default: AWS.'
                            type: string
                          region:
                            description: The bucket's region.
                            type: string
                          forcePathStyle:
                            type: boolean
                            description: 'Put the bucket in the path, not the host name. Default: true with an endpoint, false
                              without.'
                          credentialsSecret:
                            description: A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if need be, AWS_SESSION_TOKEN.
                            maxLength: 253
                            type: string
                          caSecret:
                            description: A Secret with the store's CA under ca.crt.
                            maxLength: 253
                            type: string
                          serverSideEncryption:
                            description: 'AES256 or aws:kms. Default: aws:kms with a kmsKeyID, else the bucket''s own setting.'
                            maxLength: 64
                            type: string
                          kmsKeyID:
                            description: 'The KMS key''s ID, ARN or alias. Default: the store''s own key.'
                            maxLength: 2048
                            type: string
                          objectLock:
                            properties:
                              mode:
                                description: Governance, which a special permission can override, or Compliance, which nobody
                                  can.
                                maxLength: 64
                                type: string
                              duration:
                                description: How long each restore point is locked, with all that it needs. From 1h to 3650d.
                                maxLength: 64
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration such as 30s, 10m or 1h30m
                                  rule: self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,5}$')
                            required:
                            - mode
                            - duration
                            type: object
                            description: Locks every object, and reads past deletions and overwrites. The bucket must have
                              Object Lock enabled.
                        required:
                        - bucket
                        type: object
                        description: 'Where the source''s backups are. Default: where this cluster''s go.'
                      azure:
                        properties:
                          account:
                            description: The storage account.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          container:
                            description: The container, which must exist.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          prefix:
                            description: Backups go under <prefix>/<folder>/.
                            maxLength: 1024
                            type: string
                          endpoint:
                            description: 'The URL of the account''s Blob service. Default: https://<account>.blob.core.windows.net.'
                            maxLength: 1024
                            type: string
                          credentialsSecret:
                            description: 'A Secret with AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN. Default: the operator''s
                              workload identity.'
                            maxLength: 253
                            type: string
                          caSecret:
                            description: A Secret with the store's CA under ca.crt.
                            maxLength: 253
                            type: string
                        required:
                        - account
                        - container
                        type: object
                        description: In place of s3.
                      encryptionSecret:
                        description: 'The source''s age keys. Default: backup.encryptionSecret.'
                        maxLength: 253
                        type: string
                      source:
                        properties:
                          s3:
                            properties:
                              bucket:
                                description: The bucket.
                                minLength: 1
                                type: string
                              key:
                                description: The snapshot file's key.
                                minLength: 1
                                type: string
                              endpoint:
                                description: The store's URL.
                                type: string
                              region:
                                description: The bucket's region.
                                type: string
                              forcePathStyle:
                                type: boolean
                                description: Put the bucket in the path, not the host name.
                              credentialsSecretRef:
                                properties:
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    type: string
                                type: object
                                description: A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
                            required:
                            - bucket
                            - key
                            type: object
                            description: A snapshot file in a bucket.
                          pvc:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            description: 'Refused for a new cluster: upload the file to a bucket.'
                        type: object
                        description: The aenix operator's spelling of `point` and `s3`.
                    type: object
                    x-kubernetes-validations:
                    - message: give either s3 or azure
                      rule: '!has(self.s3) || !has(self.azure)'
                    description: Start from a backup. A cluster that has done so before, and was lost since, gets its own
                      newest state.
                  empty:
                    description: Start empty although the cluster's folder holds backups, or cannot be listed.
                    type: boolean
                  join:
                    properties:
                      podSelector:
                        additionalProperties:
                          type: string
                        description: The labels of its Pods, which must be in this namespace.
                        maxProperties: 16
                        minProperties: 1
                        type: object
                      port:
                        default: 2379
                        description: Their client port.
                        maximum: 65535
                        minimum: 1
                        type: integer
                      serverName:
                        description: 'The name that their certificates must have. Default: each Pod''s DNS name if it has
                          one, else its address.'
                        maxLength: 253
                        type: string
                    required:
                    - podSelector
                    type: object
                    description: Become members of a running etcd. Keep this until the cutover has ended.
                type: object
                x-kubernetes-validations:
                - message: give either restore or join
                  rule: '!has(self.restore) || !has(self.join)'
                - message: empty excludes restore and join; remove it
                  rule: '!self.?empty.orValue(false) || !(has(self.restore) || has(self.join))'
                description: Read only while the cluster has never had data, so it is safe to keep in Git.
              external:
                properties:
                  podSelector:
                    additionalProperties:
                      type: string
                    description: The labels of its Pods, which must be in this namespace.
                    maxProperties: 16
                    minProperties: 1
                    type: object
                  port:
                    default: 2379
                    description: Their client port.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  serverName:
                    description: 'The name that their certificates must have. Default: each Pod''s DNS name if it has one,
                      else its address.'
                    maxLength: 253
                    type: string
                required:
                - podSelector
                type: object
                description: Protect an etcd that someone else runs. No Pod, Service or volume is made, and `security` says
                  how to log in.
            type: object
            x-kubernetes-validations:
            - message: 'replicas: 0 would lose the data of an emptyDir cluster'
              rule: self.replicas > 0 || self.storage.?persistence.orValue(self.?persistent.orValue(!has(self.storage.emptyDir)))
                || self.?bootstrap.?join.hasValue()
            - message: storage.persistence is immutable
              rule: self.storage.?persistence.orValue(self.?persistent.orValue(!has(self.storage.emptyDir))) == oldSelf.storage.?persistence.orValue(oldSelf.?persistent.orValue(!has(oldSelf.storage.emptyDir)))
            - message: 'storage.emptyDir contradicts storage.persistence: true'
              rule: '!has(self.storage.emptyDir) || !self.storage.?persistence.orValue(self.?persistent.orValue(!has(self.storage.emptyDir)))'
            - message: 'storage.maxSize needs PVCs: an emptyDir cannot grow'
              rule: '!has(self.storage.maxSize) || self.storage.?persistence.orValue(self.?persistent.orValue(!has(self.storage.emptyDir)))'
            - message: persistent contradicts storage.persistence
              rule: '!has(self.persistent) || self.storage.?persistence.orValue(self.persistent) == self.persistent'
            - message: storage.class contradicts storage.storageClass
              rule: '!(self.?storage.?class.orValue('''') != '''') || !(self.?storage.?storageClass.orValue('''') != '''')
                || self.storage.class == self.storage.storageClass'
            - message: headlessServiceTemplate.metadata.name is immutable
              rule: (self.?headlessServiceTemplate.?metadata.?name.orValue('') != '') == (oldSelf.?headlessServiceTemplate.?metadata.?name.orValue('')
                != '') && (!(self.?headlessServiceTemplate.?metadata.?name.orValue('') != '') || self.headlessServiceTemplate.metadata.name
                == oldSelf.headlessServiceTemplate.metadata.name)
            - message: tls.clientSecret needs tls.serverSecret
              rule: '!(self.?security.?tls.?clientSecret.orValue('''') != '''') || (self.?security.?tls.?serverSecret.orValue('''')
                != '''') || has(self.external)'
            - message: with external, enableAuth needs rootPasswordSecret or tls.clientSecret
              rule: '!has(self.external) || !self.?security.?enableAuth.orValue(false) || (self.?security.?rootPasswordSecret.orValue('''')
                != '''') || (self.?security.?tls.?clientSecret.orValue('''') != '''')'
            - message: standby needs backup, and excludes external
              rule: '!self.?standby.orValue(false) || (has(self.backup) && !has(self.external))'
            - message: external cannot be added or removed; use another EtcdCluster
              rule: has(self.external) == has(oldSelf.external)
            - message: external excludes bootstrap
              rule: '!has(self.external) || !(self.?bootstrap.?restore.hasValue() || self.?bootstrap.?join.hasValue())'
            - message: 'external excludes security.users: the operator changes no user of an etcd that it does not run'
              rule: '!has(self.external) || size(self.?security.?users.orValue([])) == 0'
            description: What should run.
            default:
              replicas: 3
              storage: {}
          status:
            properties:
              observedGeneration:
                description: The generation that the cluster controller last saw. It is -1 before that has seen any.
                type: integer
                default: -1
              health:
                properties:
                  state:
                    description: The conditions in one word.
                    enum:
                    - Down
                    - Unknown
                    - Degraded
                    - Changing
                    - Hibernating
                    - Standby
                    - Healthy
                    type: string
                  reason:
                    description: The reason of the condition that decides it.
                    type: string
                required:
                - state
                type: object
                description: What `kubectl get` shows.
              ready:
                description: A quorum serves linearizable reads.
                type: boolean
              version:
                description: The lowest version that a member reports.
                type: string
              clusterID:
                description: etcd's cluster ID.
                type: string
              clusterSize:
                description: How many voters there are.
                type: integer
              replicas:
                description: How many member Pods there are.
                type: integer
              currentReplicas:
                description: How many member Pods there are that are not being deleted.
                type: integer
              updatedReplicas:
                description: How many member Pods match the spec.
                type: integer
              readyReplicas:
                description: How many voters serve linearizable reads.
                type: integer
              serviceName:
                description: The client Service.
                type: string
              etcd:
                properties:
                  apiVersion:
                    description: The object's API version.
                    type: string
                  kind:
                    description: The object's kind.
                    type: string
                  name:
                    description: The object's name.
                    type: string
                type: object
                description: The StatefulSet.
              labelSelector:
                description: Selects the member Pods. /scale serves it.
                type: string
              labels:
                additionalProperties:
                  type: string
                description: The same selector as a map, for a NetworkPolicy.
                type: object
              members:
                description: Each member's state.
                items:
                  properties:
                    name:
                      description: The member's name, which is also its Pod's.
                      type: string
                    id:
                      description: etcd's member ID.
                      type: string
                    role:
                      enum:
                      - Leader
                      - Member
                      - Learner
                      type: string
                      description: The member's part in the cluster.
                    status:
                      description: Ready when it is a voter that serves linearizable reads.
                      enum:
                      - Ready
                      - NotReady
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: What is wrong with it.
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
                  required:
                  - name
                  type: object
                type: array
              conditions:
                description: Initialized, Ready, AllMembersReady, MembersSpread, Synchronized, Restoring, BackupReady, BackupVerified,
                  CopiesReady, RestorePrepared, DefragReady, SpaceAvailable, StorageCanGrow, DiskHealthy, Secured, CertificatesReady,
                  UsersReady, Reconciling and Stalled.
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation that it was judged against.
                      type: integer
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When the status last changed.
                    lastProbeTime:
                      format: date-time
                      type: string
                      description: Never set. It lets a manifest keep an older operator's status.
                      nullable: true
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              binding:
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                type: object
                description: A Secret with endpoints, ca.crt, tls.crt and tls.key, for an administrator.
              certificates:
                properties:
                  secrets:
                    description: The Secrets with the certificates that are issued for this cluster.
                    items:
                      type: string
                    type: array
                  handled:
                    description: Hashes of the requests for a new CA that were taken.
                    items:
                      type: string
                    type: array
                type: object
                description: Present while certificates are issued for the cluster.
              revocation:
                description: It changes when a user has lost a right to read. The members then restart, which ends that user's
                  watches.
                type: string
              backup:
                properties:
                  request:
                    description: The last request by annotation that has ended.
                    type: string
                  handled:
                    description: Hashes of the requests that have ended.
                    items:
                      type: string
                    type: array
                  lastSuccessTime:
                    format: date-time
                    type: string
                    description: When the last good run ended.
                  nextTime:
                    format: date-time
                    type: string
                    description: When the next scheduled run is due.
                  lastName:
                    description: The newest backup's name.
                    type: string
                  lastKey:
                    description: The newest backup's object key in the bucket.
                    type: string
                  lastRevision:
                    description: The newest backup's revision.
                    type: integer
                  lastError:
                    description: Why the last attempt failed, if it did.
                    type: string
                  lastDrillTime:
                    format: date-time
                    type: string
                    description: When a drill last passed.
                  lastDrillCopy:
                    description: The copy that this drill restored from, unless that was the first store.
                    type: string
                  nextDrillTime:
                    format: date-time
                    type: string
                    description: When the next drill is due.
                  drillRequest:
                    description: The last request for a drill that has ended.
                    type: string
                  drillsHandled:
                    description: Hashes of the requests for a drill that have ended.
                    items:
                      type: string
                    type: array
                  takenFor:
                    description: Answers record.backupFor.
                    type: string
                  archivedRevision:
                    description: The last revision in the change log. A space rescue waits for it before it compacts.
                    type: integer
                  recoverableFrom:
                    format: date-time
                    type: string
                    description: The start of the time that the change log covers.
                  recoverableUntil:
                    format: date-time
                    type: string
                    description: The time of the last change that has been archived. It is updated at most once a minute.
                  timeline:
                    description: The timeline that the cluster writes.
                    type: string
                  witnesses:
                    description: Hashes of the etcd processes that are known to have that timeline's data.
                    items:
                      type: string
                    type: array
                  listedFolder:
                    description: A hash of the folder that has the newest backup.
                    type: string
                  lostTime:
                    format: date-time
                    type: string
                    description: When backups were found missing from the bucket. The next requested or scheduled backup clears
                      it.
                  emptyFolder:
                    description: 'For a new cluster: a hash of where its backups go, if a complete listing shows none there.'
                    type: string
                  forkTime:
                    format: date-time
                    type: string
                    description: When the timeline began, if the data contradicted the one before, as after volumes were put
                      back.
                  forkCause:
                    description: What showed that.
                    type: string
                  lockedBackups:
                    description: At least this many of the cluster's backups open with no key in the encryptionSecret.
                    type: integer
                  copies:
                    description: How far each of spec.backup.copies has come.
                    items:
                      properties:
                        name:
                          description: The copy's name.
                          type: string
                        copiedUntil:
                          format: date-time
                          type: string
                          description: The copy has all that was stored before this time. It is updated about once a minute.
                      required:
                      - name
                      type: object
                    type: array
                type: object
                description: The state of backups.
              defrag:
                properties:
                  request:
                    description: The last request by annotation that has ended.
                    type: string
                  handled:
                    description: Hashes of the requests that have ended.
                    items:
                      type: string
                    type: array
                  lastSuccessTime:
                    format: date-time
                    type: string
                    description: When the last good run ended.
                  nextTime:
                    format: date-time
                    type: string
                    description: When the next scheduled run is due.
                  reclaimedBytes:
                    type: integer
                    description: What the last run that had work to do gave back, over all members.
                  run:
                    properties:
                      cause:
                        description: What started the run. The first two are rescues.
                        enum:
                        - Alarm
                        - Quota
                        - Request
                        - Schedule
                        type: string
                      since:
                        description: When it was started.
                        format: date-time
                        type: string
                      request:
                        description: The request that it answers.
                        type: string
                      revision:
                        description: The revision that a rescue from an alarm compacts to.
                        type: integer
                      archived:
                        description: How far the change log had come when that rescue began.
                        type: integer
                      compacted:
                        description: The members that were compacted ahead of their turn, to learn the size of their live
                          data.
                        items:
                          type: string
                        type: array
                      member:
                        description: The member whose defragmentation has begun and is not known to have ended.
                        type: string
                      done:
                        description: The members that have had their turn.
                        items:
                          type: string
                        type: array
                      reclaimedBytes:
                        description: What they gave back.
                        type: integer
                      busySeconds:
                        description: How long that took.
                        type: integer
                      failures:
                        description: How many attempts in a row have failed.
                        type: integer
                      error:
                        description: Why the last one failed.
                        type: string
                      retryTime:
                        format: date-time
                        type: string
                        description: When the next may begin.
                    required:
                    - cause
                    - since
                    type: object
                    description: The run that is under way or waiting.
                  fullRevision:
                    description: The revision at which a rescue found that live data fills the quota.
                    type: integer
                  fullUntil:
                    format: date-time
                    type: string
                    description: Until when no other rescue is tried.
                type: object
                description: The state of defragmentation.
              disks:
                properties:
                  slow:
                    description: The IDs of the members whose disks are slow.
                    items:
                      type: string
                    type: array
                  leaderMovedTime:
                    format: date-time
                    type: string
                    description: When leadership was last told to leave such a member.
                type: object
                description: Present once a member's disk has been slow.
              restore:
                properties:
                  request:
                    description: The restore annotation's value.
                    type: string
                  phase:
                    enum:
                    - Preparing
                    - Restoring
                    - Succeeded
                    - Failed
                    type: string
                    description: How far the restore has come.
                  backup:
                    description: The backup that the request resolved to.
                    type: string
                  revision:
                    description: The revision of the restored state, before the bump.
                    type: integer
                  time:
                    description: When the restored state was archived. After an outage of the change log, that is later than
                      it was written.
                    type: string
                  timeline:
                    description: The timeline that has the restored state.
                    type: string
                  caveat:
                    description: What could not be checked of the restored state, or the loss that the request accepted.
                    type: string
                  safetyBackup:
                    description: The backup of the replaced data. It was taken before the last writes, which `undo` has too.
                    type: string
                  undo:
                    description: The point that undoes this restore, with every acknowledged write.
                    type: string
                  message:
                    description: What is happening, or why it failed.
                    type: string
                type: object
                description: The last restore.
              restoreKeys:
                properties:
                  request:
                    description: The restore-keys annotation's value.
                    type: string
                  id:
                    description: A hash of that value.
                    type: string
                  epoch:
                    description: The epoch whose data is written to.
                    type: string
                  phase:
                    enum:
                    - Preparing
                    - Restoring
                    - Succeeded
                    - Failed
                    type: string
                    description: How far it has come. Nothing is written before Restoring.
                  revision:
                    description: The revision of the point.
                    type: integer
                  total:
                    description: How many keys are to be put or deleted.
                    type: integer
                  put:
                    description: How many keys have been put.
                    type: integer
                  deleted:
                    description: How many keys have been deleted.
                    type: integer
                  unchanged:
                    description: How many of the chosen keys needed no write.
                    type: integer
                  conflicts:
                    description: How many keys were left alone because a client changed them meanwhile.
                    type: integer
                  expired:
                    description: How many keys were left out because their lease has ended.
                    type: integer
                  leased:
                    description: How many keys were left alone because they have or had a lease, and the request does not
                      say `leased`.
                    type: integer
                  tooLarge:
                    description: How many keys were left out because etcd refuses a request of their size.
                    type: integer
                  undo:
                    description: The point that undoes it.
                    type: string
                  message:
                    description: What is happening, or how it ended.
                    type: string
                type: object
                description: The last restore of chosen keys.
              maintenance:
                properties:
                  nextWindow:
                    format: date-time
                    type: string
                    description: When the next window opens.
                  pending:
                    description: What waits for it.
                    items:
                      type: string
                    type: array
                type: object
                description: Present with spec.maintenance.
              adoption:
                properties:
                  obstacles:
                    description: What keeps the operator from adopting the members.
                    items:
                      type: string
                    type: array
                type: object
                description: Present while something is in the way of an adoption.
              prepared:
                properties:
                  id:
                    description: The restore that this answers.
                    type: string
                  epoch:
                    description: The epoch that the answer holds for.
                    type: string
                  error:
                    description: Why the restore cannot be done.
                    type: string
                  caveat:
                    description: How the verified state may differ from the one that was asked for.
                    type: string
                  needsChoice:
                    description: The error lists several histories, and a person has to choose one.
                    type: boolean
                  missing:
                    description: A complete listing shows no backup.
                    type: boolean
                  shared:
                    description: Another site shares the folder of this new cluster, and may be serving.
                    type: boolean
                  backup:
                    description: The backup that the request resolved to.
                    type: string
                  folder:
                    description: The address of the folder that has that backup.
                    type: string
                  timeline:
                    description: The timeline that has it.
                    type: string
                  highestRevision:
                    description: The highest revision that the cluster, or one that it takes the place of, has archived.
                    type: integer
                  revision:
                    description: The revision of the verified snapshot.
                    type: integer
                  time:
                    description: The time of the verified state.
                    type: string
                  safetyBackup:
                    description: The backup of the present data.
                    type: string
                  checksum:
                    description: The checksum of the verified data.
                    type: string
                  size:
                    description: The bytes of the backup's database, or of the verified data if that is larger.
                    type: integer
                  safetyRevision:
                    description: The safety backup's revision.
                    type: integer
                type: object
                description: The backup controller's answer to a restore request.
              sealed:
                properties:
                  id:
                    description: The request in record.seal that this answers.
                    type: string
                  point:
                    description: The restore point that has every acknowledged write. The members take no more.
                    type: string
                  timeline:
                    description: The timeline that was sealed.
                    type: string
                  error:
                    description: Why there is no such point yet, after several attempts.
                    type: string
                type: object
                description: The backup controller's answer to record.seal.
              site:
                properties:
                  mayHandOver:
                    description: spec.standby is set, every store takes writes, and no other cluster writes to the folder.
                    type: boolean
                  nextCandidacy:
                    description: This standby's candidacy, once it has no turn of its own to end.
                    type: string
                  nextPoint:
                    description: What that candidacy would start from, once the other site has sealed its timeline.
                    type: string
                  grant:
                    properties:
                      candidacy:
                        description: The candidacy that has won the turn to serve.
                        type: string
                      cause:
                        description: How it has won.
                        enum:
                        - handover
                        - takeover
                        type: string
                      point:
                        description: The restore point to start from.
                        type: string
                      revision:
                        description: The revision that this point must reach.
                        type: integer
                    required:
                    - candidacy
                    - cause
                    - point
                    type: object
                    description: Present while it is this standby's turn to serve.
                  takenOver:
                    properties:
                      time:
                        description: When another site took over.
                        format: date-time
                        type: string
                      revision:
                        description: The revision that it started from.
                        type: integer
                      epoch:
                        description: The epoch whose data may serve no more.
                        type: string
                    required:
                    - time
                    type: object
                    description: Present once another site has taken over.
                  waiting:
                    description: What the handover waits for.
                    type: string
                  newestRevision:
                    description: 'For a standby: the revision that a takeover would start from.'
                    type: integer
                  newestTime:
                    format: date-time
                    type: string
                    description: The time of that revision. A takeover loses what the other site has written since.
                type: object
                description: How the cluster stands to the other sites that share its folder.
              record:
                properties:
                  format:
                    description: Rises only when an older operator must not act on the record. Format 1 is migrated when it
                      is read.
                    type: integer
                  phase:
                    description: Where the cluster is in its life.
                    enum:
                    - New
                    - Bootstrapping
                    - Starting
                    - Running
                    - Restoring
                    - Hibernating
                    - Standby
                    - Copied
                    - Joining
                    - Unmanaged
                    type: string
                  serial:
                    description: Counts the record's changes.
                    type: integer
                  lineage:
                    description: Identifies the cluster across restores. It is set at bootstrap.
                    type: string
                  epoch:
                    description: Names the data that may serve. It is new at bootstrap and at each restore, and empty before
                      the bootstrap.
                    type: string
                  began:
                    properties:
                      source:
                        description: What the data was built from.
                        enum:
                        - empty
                        - backup
                        - survivor
                        type: string
                      time:
                        description: When the epoch began.
                        format: date-time
                        type: string
                      request:
                        description: The restore point that was asked for.
                        type: string
                      folder:
                        description: The address of the folder that has the restored state.
                        type: string
                      timeline:
                        description: The timeline that has it.
                        type: string
                      revision:
                        description: Its revision there.
                        type: integer
                      ownFolder:
                        description: 'For a cluster''s first data: a hash of where its backups went. It takes the place of
                          what that folder held.'
                        type: string
                      cause:
                        description: Set if the data goes on from another site's. It then has an `own_folder` too.
                        enum:
                        - ''
                        - handover
                        - takeover
                        type: string
                    required:
                    - source
                    - time
                    type: object
                    description: Where this epoch's data came from. The backup controller writes that into its first timeline.
                  settled:
                    description: This epoch has had a quorum, so the data that it replaced can go.
                    type: boolean
                  swap:
                    properties:
                      epoch:
                        description: The epoch that begins when every gate has built its directory.
                        type: string
                      source:
                        description: What the directories are built from.
                        enum:
                        - empty
                        - backup
                        - survivor
                        type: string
                      founders:
                        description: The ordinals of the epoch's initial members. Empty until a survivor is chosen.
                        items:
                          type: integer
                        type: array
                      revision:
                        description: The revision that the new data starts from.
                        type: integer
                      since:
                        description: When the swap last made progress.
                        format: date-time
                        type: string
                      origin:
                        description: A hash of where spec.bootstrap.restore pointed when the swap began.
                        type: string
                      login:
                        description: Names the login that data gets if it comes from no backup. Without one, the data stays
                          as it is.
                        type: string
                      started:
                        format: date-time
                        type: string
                        description: When the gates were first held.
                      served:
                        description: The cluster was serving then.
                        type: boolean
                      progress:
                        description: The furthest that the members have been seen to get.
                        type: integer
                    required:
                    - epoch
                    - source
                    - since
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: Present while the members are held at their gates to get new data.
                  revisionCeiling:
                    description: No revision that the cluster is known to have served is as high as this.
                    type: integer
                  voters:
                    description: The voters' ordinals, as last seen.
                    items:
                      type: integer
                    type: array
                  members:
                    description: The voters' identities, as last seen.
                    items:
                      properties:
                        name:
                          description: The member's name, which is also its Pod's.
                          type: string
                        id:
                          description: etcd's member ID.
                          type: string
                        peerURL:
                          description: Where the other members reach it.
                          type: string
                        clientURL:
                          description: Where clients reach it.
                          type: string
                        pvc:
                          description: The PVC that holds its data.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  size:
                    description: How many Pods the membership needs.
                    type: integer
                  version:
                    description: The version that members start with.
                    type: string
                  image:
                    description: The image that members start with.
                    type: string
                  previousImage:
                    description: The image before the last change of version.
                    type: string
                  ownImage:
                    description: The spec named that image.
                    type: boolean
                  running:
                    description: The lowest version when every voter last answered.
                    type: string
                  volumeSize:
                    description: The size of new volumes.
                    type: string
                  grownSize:
                    description: The size that spec.storage.maxSize has let the volumes grow to. It counts while the spec's
                      is smaller.
                    type: string
                  expansion:
                    properties:
                      previousSize:
                        description: The size that every volume has reached.
                        type: string
                      since:
                        description: When the larger size was asked for.
                        format: date-time
                        type: string
                    required:
                    - previousSize
                    - since
                    type: object
                    description: Present while members' volumes have yet to grow to that size in place.
                  storageClass:
                    type: string
                    description: The class of new volumes.
                  peerUrl:
                    description: The first member's address, with the scheme that new Pods listen on.
                    type: string
                  peerCertificate:
                    description: 'What new Pods show their peers, unless the scheme implies it: https a Secret''s certificate,
                      and http none.'
                    enum:
                    - ''
                    - Secret
                    - SelfSigned
                    - Unverified
                    type: string
                  tls:
                    description: The Secrets that members need, also those that the spec no longer names.
                    properties:
                      peerSecret:
                        description: 'The members'' certificate for each other (tls.crt, tls.key). Default: one that the operator
                          issues.'
                        maxLength: 253
                        type: string
                      peerTrustedCASecret:
                        description: 'Whom members trust as peers (ca.crt or tls.crt). Default: peerSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      serverSecret:
                        description: 'The members'' certificate for clients. Default: the operator issues this one, and those
                          of the clients.'
                        maxLength: 253
                        type: string
                      serverTrustedCASecret:
                        description: 'Whom the operator trusts. Default: serverSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      clientSecret:
                        description: The operator's own client certificate. With it, every client needs one.
                        maxLength: 253
                        type: string
                      clientTrustedCASecret:
                        description: 'Whom etcd trusts; clients then need a certificate. Default: clientSecret''s ca.crt.'
                        maxLength: 253
                        type: string
                      allowPlaintext:
                        description: The client port also serves without TLS and without certificates, while clients move
                          to TLS or away from it.
                        type: boolean
                    type: object
                  unmanaged:
                    description: Someone else runs the members. Status then has the only copy of the record.
                    enum:
                    - ''
                    - External
                    - Aenix
                    type: string
                  adopting:
                    description: 'While an adoption is under way: the members that the aenix operator made.'
                    items:
                      type: string
                    type: array
                  inherited:
                    properties:
                      claim:
                        description: The name of the claim template. It is empty on emptyDir.
                        maxLength: 63
                        pattern: ^[-a-z0-9]*$
                        type: string
                      size:
                        description: The size of a volume, unless the spec gives one.
                        type: string
                      quota:
                        description: The least quota, unless the spec gives one.
                        type: integer
                      compaction:
                        description: How much history is kept, unless the spec says.
                        maxLength: 32
                        type: string
                      user:
                        description: The user who owns the files. 0 is root.
                        maximum: 2147483647
                        minimum: 0
                        type: integer
                    type: object
                    description: What the members keep from the aenix operator.
                  join:
                    properties:
                      clusterID:
                        description: The cluster that was joined.
                        pattern: ^[0-9a-f]{1,16}$
                        type: string
                      serving:
                        description: The client Service leads to our own members. Before that it leads to the source's.
                        type: boolean
                      cutover:
                        description: The cutover has begun.
                        type: boolean
                      forgotten:
                        description: The source was last seen with a membership that has none of our members, and the operator
                          did not remove them.
                        type: boolean
                    required:
                    - clusterID
                    type: object
                    description: Present from the start of a join until its cutover has ended.
                  closed:
                    description: The operator issues the certificates for which the spec names no Secret.
                    type: boolean
                  auth:
                    description: The spec has asked for authentication, and the operator has not turned it off since.
                    type: boolean
                  authIsOn:
                    description: Authentication was on when etcd was last asked, whoever has turned it on.
                    type: boolean
                  rootHasPassword:
                    description: The spec names a password, and one that the operator knows was seen to log in as root.
                    type: boolean
                  authWasOff:
                    description: Clients without a login may still have watches open.
                    type: boolean
                  revocation:
                    description: The last value of status.revocation that a restart was begun for.
                    type: string
                  endingWatches:
                    description: The restart that is under way ends watches that are no longer allowed.
                    type: boolean
                  template:
                    description: A hash of all that a member must restart for.
                    type: string
                  templateWithoutQuota:
                    description: A hash of the members' settings apart from the quota. It shows whether a restart would change
                      anything else.
                    type: string
                  keptTemplate:
                    properties:
                      template:
                        description: The hash of the Pod template that served before the restore.
                        type: string
                      until:
                        format: date-time
                        type: string
                        description: 'Once the swap has ended: when members that are not back get the spec''s template after
                          all.'
                    required:
                    - template
                    type: object
                    description: Present while a restore restarts the members with the Pod template that they had, and not
                      with a newer one.
                  gateImage:
                    description: The image that the gates of new Pods run. It follows the operator's, and restarts no member.
                    type: string
                  podUser:
                    description: The user that the namespace assigns to Pods, as on OpenShift. 0 stands for the operator's
                      default.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  podGroup:
                    description: The group that the namespace assigns to volumes.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  outsideMesh:
                    description: The Pods opt out of service meshes. Those of a cluster that began inside a mesh may depend
                      on it.
                    type: boolean
                  restart:
                    description: A hash of the last restart request.
                    type: string
                  restartRequested:
                    description: That request is under way, so no restart waits for the maintenance window.
                    type: boolean
                  replacing:
                    description: The IDs of members whose replacement was requested.
                    items:
                      type: string
                    type: array
                  copiedFrom:
                    description: The namespace and name of the cluster whose data this is a copy of, until a restore makes
                      it our own.
                    type: string
                  triedPoint:
                    description: 'While there is no quorum: the point that onQuorumLoss: Recover has tried.'
                    type: string
                  positions:
                    additionalProperties:
                      type: integer
                    description: 'While there is no quorum: the Raft index that each member is known to have reached.'
                    type: object
                  kept:
                    description: The ordinals whose volumes may hold writes that the cluster lacks. Only a person deletes
                      those.
                    items:
                      type: integer
                    type: array
                  discardable:
                    description: The ordinals whose volumes may go once they are out of the membership. It is written before
                      a removal.
                    items:
                      type: integer
                    type: array
                  backupFor:
                    description: Asks the backup controller for a backup before a change of version.
                    type: string
                  seal:
                    properties:
                      id:
                        description: Tells this request from any other.
                        type: string
                      since:
                        description: When it was made.
                        format: date-time
                        type: string
                      cause:
                        description: Set if the members stop for another site.
                        enum:
                        - ''
                        - handover
                        - takeover
                        type: string
                      takenOver:
                        properties:
                          time:
                            description: When another site took over.
                            format: date-time
                            type: string
                          revision:
                            description: The revision that it started from.
                            type: integer
                          epoch:
                            description: The epoch whose data may serve no more.
                            type: string
                        required:
                        - time
                        type: object
                        description: 'For a takeover: what the stores said, so that it still holds when status is lost.'
                    required:
                    - id
                    - since
                    type: object
                    description: Asks the backup controller to stop the writes and to archive the last one, because the members
                      will stop.
                  sealedTimeline:
                    description: 'While the cluster hibernates: the timeline that has its last write, if that could be archived.'
                    type: string
                  standby:
                    properties:
                      since:
                        description: When the cluster became a standby.
                        format: date-time
                        type: string
                      timeline:
                        description: The timeline that it sealed when it stopped.
                        type: string
                      folder:
                        description: The address of the folder that has that timeline.
                        type: string
                      takenOver:
                        properties:
                          time:
                            description: When another site took over.
                            format: date-time
                            type: string
                          revision:
                            description: The revision that it started from.
                            type: integer
                          epoch:
                            description: The epoch whose data may serve no more.
                            type: string
                        required:
                        - time
                        type: object
                        description: Present if it stopped because another site had taken over.
                      candidacy:
                        description: Present while it wants to serve. It starts only on a turn that was won under this very
                          name.
                        type: string
                      takeover:
                        description: The request to start although the other site has not handed over.
                        type: string
                      hasPods:
                        description: It is about to serve, so its Pods wait at their gates.
                        type: boolean
                      earlyPoint:
                        description: The point that it began to restore before its turn, while the other site was stopping.
                        type: string
                      tried:
                        format: date-time
                        type: string
                        description: When it last began to restore the point of its turn.
                    required:
                    - since
                    type: object
                    description: Present from when the cluster has become a standby until it has new data.
                  restore:
                    properties:
                      request:
                        description: The restore annotation's value.
                        type: string
                      phase:
                        enum:
                        - Preparing
                        - Restoring
                        - Succeeded
                        - Failed
                        type: string
                        description: How far the restore has come.
                      backup:
                        description: The backup that the request resolved to.
                        type: string
                      revision:
                        description: The revision of the restored state, before the bump.
                        type: integer
                      time:
                        description: When the restored state was archived. After an outage of the change log, that is later
                          than it was written.
                        type: string
                      timeline:
                        description: The timeline that has the restored state.
                        type: string
                      caveat:
                        description: What could not be checked of the restored state, or the loss that the request accepted.
                        type: string
                      safetyBackup:
                        description: The backup of the replaced data. It was taken before the last writes, which `undo` has
                          too.
                        type: string
                      undo:
                        description: The point that undoes this restore, with every acknowledged write.
                        type: string
                      message:
                        description: What is happening, or why it failed.
                        type: string
                      id:
                        description: Tells this restore from any other.
                        type: string
                      point:
                        description: The request without its comment.
                        type: string
                      folder:
                        description: The address of the folder that has the restored state.
                        type: string
                      automatic:
                        description: 'onQuorumLoss: Recover made the request.'
                        type: boolean
                      bootstrap:
                        description: The source is spec.bootstrap.restore.
                        type: boolean
                      origin:
                        description: A hash of where that pointed. An answer holds for no other source.
                        type: string
                      skipSafetyBackup:
                        description: The request says to do without a safety backup.
                        type: boolean
                      checksum:
                        description: The checksum of the data that the gates build.
                        type: string
                      needsUndo:
                        description: The cluster was serving, so its data is replaced only once `undo` is set.
                        type: boolean
                      member:
                        description: The member that a request for `survivor` names.
                        type: string
                      clusterUid:
                        description: The EtcdCluster that had the request. One that is made anew without it has not withdrawn
                          it.
                        type: string
                      staging:
                        properties:
                          epoch:
                            description: The epoch that begins when every gate has built its directory.
                            type: string
                          source:
                            description: What the directories are built from.
                            enum:
                            - empty
                            - backup
                            - survivor
                            type: string
                          founders:
                            description: The ordinals of the epoch's initial members. Empty until a survivor is chosen.
                            items:
                              type: integer
                            type: array
                          revision:
                            description: The revision that the new data starts from.
                            type: integer
                          since:
                            description: When the swap last made progress.
                            format: date-time
                            type: string
                          origin:
                            description: A hash of where spec.bootstrap.restore pointed when the swap began.
                            type: string
                          login:
                            description: Names the login that data gets if it comes from no backup. Without one, the data
                              stays as it is.
                            type: string
                          started:
                            format: date-time
                            type: string
                            description: When the gates were first held.
                          served:
                            description: The cluster was serving then.
                            type: boolean
                          progress:
                            description: The furthest that the members have been seen to get.
                            type: integer
                        required:
                        - epoch
                        - source
                        - since
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        description: The swap to come. The members build its data while they still serve.
                    required:
                    - id
                    - point
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The last restore.
                  handled:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: Hashes of the requests that were acted on, by annotation.
                    type: object
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What the cluster controller must remember. A copy is on every PVC.
            type: object
            description: What does run.
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 52
          message: 'metadata.name is too long for its StatefulSet: 52 characters at most'
        - rule: self.metadata.name.matches('^[a-z][-a-z0-9]*$')
          message: 'metadata.name also names a Service: it must start with a letter and have no dots'
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.labelSelector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Members
      type: integer
      jsonPath: .status.readyReplicas
    - name: Wanted
      type: integer
      jsonPath: .spec.replicas
    - name: Version
      type: string
      jsonPath: .status.version
    - name: Health
      type: string
      jsonPath: .status.health.state
    - name: Reason
      type: string
      jsonPath: .status.health.reason
    - name: Backup
      type: date
      jsonPath: .status.backup.lastSuccessTime
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Synchronized")].reason
      priority: 1
